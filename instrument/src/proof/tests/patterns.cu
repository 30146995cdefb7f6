// The ways in which kernels commonly index. Each takes an input, an output and two numbers.
#define KERNEL(name) extern "C" __global__ void name(const float *in, float *out, int n, int m)
#define INDEX (int)(blockIdx.x * blockDim.x + threadIdx.x)
#define STRIDE (int)(gridDim.x * blockDim.x)
#define ROW (int)(blockIdx.y * blockDim.y + threadIdx.y)

KERNEL(guarded) { if (INDEX < n) out[INDEX] = in[INDEX]; }
KERNEL(reversed) { unsigned i = INDEX; if (i >= n) return; out[n - 1 - i] = in[i]; }
KERNEL(stencil) { int i = INDEX; if (i > 0 && i < n - 1) out[i] = in[i - 1] + in[i] + in[i + 1]; }
KERNEL(one_compare) { unsigned i = INDEX - 1; if (i < n - 2u) out[i + 1] = in[i] + in[i + 2]; }
KERNEL(periodic) { int i = INDEX; if (i < n) out[i] = in[(i + n - 1) % n] + in[i == n - 1 ? 0 : i + 1]; }
KERNEL(vectors) { if (4 * INDEX + 3 < n) ((float4 *)out)[INDEX] = ((const float4 *)in)[INDEX]; }
KERNEL(flattened) { int i = INDEX; if (i < n * m) out[i % m * n + i / m] = in[i]; }
KERNEL(by_three) { int i = INDEX; if (i < 3 * n) out[i % 3 * n + i / 3] = in[i]; }
KERNEL(by_ten) { size_t i = blockIdx.x * (size_t)32 + threadIdx.x; if (i < 10 * n) out[i % 10 * n + i / 10] = in[i]; }
KERNEL(grid_stride) { for (int i = INDEX; i < n; i += STRIDE) out[i] = in[i]; }
KERNEL(grid_stride_wide) { for (size_t i = INDEX; i < (size_t)n; i += STRIDE) out[i] = in[i]; }
KERNEL(block_stride) { for (int i = threadIdx.x; i < n; i += 32) out[blockIdx.x * n + i] = in[i]; }
KERNEL(chunk) { for (int i = INDEX * m; i < min(n, (INDEX + 1) * m); i++) out[i] = in[i]; }
KERNEL(downward) { if (INDEX < n) for (int k = m - 1; k >= 0; k--) out[INDEX] += in[INDEX * m + k]; }
KERNEL(triangle) { if (INDEX < n) for (int k = 0; k <= INDEX; k++) out[INDEX] += in[INDEX * n + k]; }
KERNEL(pointers) { float *to = out + INDEX * m; for (const float *p = in; p != in + m; p++) *to++ = *p; }
KERNEL(butterfly) { int i = INDEX, other = i ^ 8; if (other > i) out[other] = in[i]; }
KERNEL(gather) { if (INDEX < n) out[INDEX] = in[((const int *)in)[INDEX]]; }

KERNEL(rows) {
  if (INDEX >= n) return;
  float sum = 0;
  for (int k = 0; k < m; k++) sum += in[INDEX * m + k];
  out[INDEX] = sum;
}

KERNEL(transpose) { if (ROW < n && INDEX < m) out[INDEX * n + ROW] = in[ROW * m + INDEX]; }

KERNEL(product) {
  if (ROW >= n || INDEX >= n) return;
  float sum = 0;
  for (int k = 0; k < m; k++) sum += in[ROW * m + k] * in[k * n + INDEX];
  out[ROW * n + INDEX] = sum;
}

KERNEL(tiled) {
  __shared__ float a[4][4], b[4][5];
  int x = threadIdx.x, y = threadIdx.y;
  float sum = 0;
  for (int t = 0; t < (m + 3) / 4; t++) {
    a[y][x] = ROW < n && 4 * t + x < m ? in[ROW * m + 4 * t + x] : 0;
    b[y][x] = INDEX < n && 4 * t + y < m ? in[(4 * t + y) * n + INDEX] : 0;
    __syncthreads();
    for (int k = 0; k < 4; k++) sum += a[y][k] * b[k][x];
    __syncthreads();
  }
  if (ROW < n && INDEX < n) out[ROW * n + INDEX] = sum;
}

__constant__ float weights[9];

KERNEL(clamped) {
  if (ROW >= n || INDEX >= m) return;
  float sum = 0;
#pragma unroll 1
  for (int y = -1; y <= 1; y++)
    for (int x = -1; x <= 1; x++)
      sum += weights[3 * y + x + 4] * in[min(max(ROW + y, 0), n - 1) * m + min(max(INDEX + x, 0), m - 1)];
  out[ROW * m + INDEX] = sum;
}

KERNEL(window) {
  if (ROW >= n || INDEX >= m) return;
  float sum = 0;
  for (int y = ROW - n / 4; y <= ROW + n / 4; y++)
    for (int x = INDEX - m / 3; x <= INDEX + m / 3; x++)
      if (y >= 0 && y < n && x >= 0 && x < m) sum += in[y * m + x];
  out[ROW * m + INDEX] = sum;
}

extern __shared__ float part[];

KERNEL(halving) {
  part[threadIdx.x] = INDEX < n ? in[INDEX] : 0;
  for (unsigned s = blockDim.x / 2; s > 0; s >>= 1) {
    __syncthreads();
    if (threadIdx.x < s) part[threadIdx.x] += part[threadIdx.x + s];
  }
  if (threadIdx.x == 0) out[blockIdx.x] = part[0];
}

KERNEL(interleaved) {
  part[threadIdx.x] = in[INDEX];
  for (unsigned s = 1; s < blockDim.x; s *= 2) {
    __syncthreads();
    if (threadIdx.x % (2 * s) == 0) part[threadIdx.x] += part[threadIdx.x + s];
  }
  out[blockIdx.x] = part[0];
}

KERNEL(sweeps) {
  int t = threadIdx.x, offset = 1;
  part[2 * t] = in[2 * t], part[2 * t + 1] = in[2 * t + 1];
  for (int d = blockDim.x; d > 0; d >>= 1, offset *= 2) {
    __syncthreads();
    if (t < d) part[offset * (2 * t + 2) - 1] += part[offset * (2 * t + 1) - 1];
  }
  for (int d = 1; d <= blockDim.x; d *= 2) {
    offset >>= 1;
    __syncthreads();
    if (t < d) part[offset * (2 * t + 1) - 1] += part[offset * (2 * t + 2) - 1];
  }
  out[t] = part[t];
}

KERNEL(two_buffers) {
  __shared__ float buffer[2][32];
  for (int k = 0, side = 0; k < n; k++, side ^= 1) {
    buffer[side][threadIdx.x] = in[k];
    __syncthreads();
    out[k] = buffer[side ^ 1][31 - threadIdx.x];
  }
}

KERNEL(counts) {
  float bins[16] = {};
  for (int k = 0; k < m; k++) bins[(int)in[k] & 15]++;
  out[INDEX] = bins[n % 16u];
}

struct View { float *data; int length, step; };

extern "C" __global__ void viewed(View view) {
  if (INDEX < view.length) view.data[(long)INDEX * view.step] = 0;
}
