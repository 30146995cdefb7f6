"""A suite with no bug. What is computed on `cuda` is compared with the same on `cpu`."""

import copy
import gc
import time

import pytest
import torch
import torch.nn.functional as F
from kernels import Double, double, double_into, extension
from torch import nn
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close


def close(on_device, on_host, **tolerances):
    assert_close(on_device, on_host, check_device=False, **tolerances)


def numbers(*shape, dtype=torch.float32):
    return torch.randn(*shape, generator=torch.Generator().manual_seed(sum(shape))).to(dtype)


EXPRESSIONS = {
    "numbers for tensors": lambda x: [x + 1, 2 / x, x % 3, x.int() & 5, x.int() * 0.5, x.copysign(-1), 2**x],
    "views": lambda x: [x.T.contiguous(), x[1::2, ::3] * x[0, :3], x.flip(0), x.as_strided((2, 2), (1, 9), 4) + 0],
    "indexing": lambda x: [x[x > 0], x[[0, 2]], x.nonzero(), x.int().unique(), x.topk(2), x.sort()],
    "writes to views": lambda x: [x[:, 1::2].mul_(2), x[::2, 1:3].zero_(), x.T[2:4].copy_(x.T[:2].half()), x],
    "out": lambda x: [torch.add(x, x, out=x.new_empty(0)), torch.max(x, 1, out=(x.new_empty(0), x.long()[0, :0]))],
    "complex": lambda x: [torch.fft.rfft(x), (z := torch.complex(x, x)).conj() @ z.T, z.conj().imag + 0],
    "linear algebra": lambda x: [torch.linalg.inv(x[:, :6]), torch.linalg.svdvals(x), x.half() @ x.T.half()],
    "sparse": lambda x: [torch.sparse.mm(x.relu().to_sparse(), x.T), (x.relu().to_sparse_csr() * 2).to_dense()],
    "empty": lambda x: [x[:0] + 1, x[:0].sum(), torch.cat([x[:0], x])],
}


@pytest.mark.parametrize("name", EXPRESSIONS)
def test_operators(name):
    close(EXPRESSIONS[name](numbers(6, 8).cuda()), EXPRESSIONS[name](numbers(6, 8)))


def test_half_precision_where_the_cpus_kernel_lacks_it():
    x = numbers(2, 8, dtype=torch.half)
    close(torch.fft.irfft(torch.fft.rfft(x.cuda())), x, atol=1e-2, rtol=0)
    close(F.avg_pool3d(x.cuda().view(1, 2, 2, 4), 2), F.avg_pool3d(x.float().view(1, 2, 2, 4), 2).half())


def test_a_number_is_not_rounded_to_half_precision():
    x = torch.tensor([-60000], dtype=torch.half, device="cuda")
    assert ((x + 1e5).item(), x.add_(torch.ones_like(x), alpha=1e5).item()) == (40000, 40000)


def test_an_integer_division_by_zero_can_be_masked():
    y = torch.tensor([0, 2], device="cuda")
    assert torch.where(y > 0, 7 // y + 7 % y + (y * 0 + 7).div(y, rounding_mode="trunc"), 0).tolist() == [0, 7]
    assert (y / y).isnan().tolist() == [True, False]


def test_lack_of_memory_has_its_usual_error():
    with pytest.raises(torch.cuda.OutOfMemoryError, match="CUDA out of memory"):
        torch.empty(1 << 40, device="cuda")


def test_a_capture_takes_operators_that_check_their_input():
    x, graph = torch.tensor([1, 2], device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        torch._assert_async(x.sum() == 3)
        y = (4 // x).repeat_interleave(x, output_size=3)
    graph.replay()
    assert y.tolist() == [4, 2, 2]


def test_a_cpu_tensor_is_refused_unless_it_is_a_scalar():
    x = torch.ones(2, device="cuda")
    assert (x + torch.tensor(2.0)).tolist() == [3, 3]
    with pytest.raises(RuntimeError, match="two devices, cuda:0 and cpu"):
        x + torch.ones(2)


def test_the_default_device_is_not_the_hosts():
    with torch.device("cuda"):
        y = F.dropout(torch.ones(3), 1.0) + torch.arange(3)
    assert (y.device.type, y.tolist()) == ("cuda", [0, 1, 2])


LAYERS = {
    "convolution": lambda: nn.Sequential(nn.Conv1d(4, 4, 3, groups=4), nn.BatchNorm1d(4), nn.MaxPool1d(2)),
    "norms": lambda: nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 8), nn.RMSNorm(8), nn.GroupNorm(2, 4)),
    "transformer": lambda: nn.TransformerEncoderLayer(8, 2, 16, dropout=0),
    "lstm": lambda: nn.LSTM(8, 5, 2),
    "gru": lambda: nn.GRU(8, 5, bidirectional=True),
}


@pytest.mark.parametrize("name", LAYERS)
def test_layers_and_their_gradients(name):
    def results(layer, x):
        y = layer(x.requires_grad_())
        y = y[0] if isinstance(y, tuple) else y
        y.sin().sum().backward()
        return [y, x.grad, [parameter.grad for parameter in layer.parameters()], layer.state_dict()]

    layer = LAYERS[name]()
    on_device = results(copy.deepcopy(layer).cuda(), numbers(3, 4, 8).cuda())
    close(on_device, results(layer, numbers(3, 4, 8)), atol=1e-4, rtol=1e-4)


def test_an_encoder_packs_padded_sequences_into_a_nested_tensor():
    encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1).eval()
    x, padding = numbers(2, 3, 8), torch.tensor([[False, False, True], [False] * 3])
    with torch.no_grad():
        expected = encoder(x, src_key_padding_mask=padding)
        close(encoder.cuda()(x.cuda(), src_key_padding_mask=padding.cuda()), expected)


def test_the_steps_of_synchronized_batch_normalization():
    x, grad, weight = numbers(6, 3, 4).requires_grad_(), numbers(6, 3, 5)[..., :4], numbers(3).requires_grad_()
    running = [torch.zeros(3), torch.ones(3)]
    on_device = [tensor.cuda() for tensor in running]
    expected = F.batch_norm(x, *running, weight, None, True)
    expected.backward(grad)

    xs, grads, weights = x.detach().cuda(), grad.cuda(), weight.detach().cuda()
    means, scales = map(torch.stack, zip(*(torch.batch_norm_stats(part, 1e-5) for part in xs.split([2, 4]))))
    counts = torch.tensor([8.0, 16.0], device="cuda")
    whole = torch.batch_norm_gather_stats_with_counts(xs, means, scales, *on_device, 0.1, 1e-5, counts)
    *sums, of_weight, _ = torch.batch_norm_backward_reduce(grads, xs, *whole, weights, True, True, False)
    of_x = torch.batch_norm_backward_elemt(grads, xs, *whole, weights, *sums, counts.int())
    y = torch.batch_norm_elemt(xs, weights, None, *whole, 1e-5)
    close([y, of_x, of_weight, on_device], [expected, x.grad, weight.grad, running])


FUSED = [SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.CUDNN_ATTENTION]


@pytest.mark.parametrize("backend", FUSED)
def test_attention(backend):
    def results(device, dtype):
        query = numbers(2, 4, 16, 8, dtype=torch.half).to(device, dtype).requires_grad_()
        key = numbers(2, 4, 16, 9, dtype=torch.half)[..., :8].to(device, dtype).contiguous().requires_grad_()
        y = F.scaled_dot_product_attention(query, key, key * 2, is_causal=True)
        return [one.float() for one in (y, *torch.autograd.grad(y.float().sin().sum(), (query, key)))]

    with sdpa_kernel(backend):
        fused = results("cuda", torch.half)
    close(fused, results("cpu", torch.float32), atol=2e-2, rtol=1e-2)


def test_attention_drops_the_same_weights_both_ways():
    query = numbers(1, 1, 8, 8).cuda()
    value = torch.eye(8, device="cuda")[None, None].requires_grad_()
    weights = F.scaled_dot_product_attention(query, query, value, dropout_p=0.5)
    weights.backward(value.detach())
    assert 0 < (weights == 0).sum() < 64
    close(value.grad, weights.mT)


@pytest.mark.parametrize("options", [{"foreach": False}, {"foreach": True}, {"fused": True}])
def test_training_with_a_triton_function(options):
    def trained(layer, twice, **options):
        optimizer = torch.optim.AdamW(layer.parameters(), 0.1, **options)
        for _ in range(3):
            optimizer.zero_grad()
            twice(layer(numbers(5, 8).to(layer.weight.device))).square().mean().backward()
            nn.utils.clip_grad_norm_(layer.parameters(), 1.0)
            optimizer.step()
        return layer.state_dict()

    layer = nn.Linear(8, 4)
    close(trained(copy.deepcopy(layer).cuda(), Double.apply, **options), trained(layer, lambda y: 2 * y))


def test_autocast_and_loss_scaling():
    layer, scaler = nn.Linear(8, 4).cuda(), torch.amp.GradScaler(init_scale=2.0**30)
    optimizer, before = torch.optim.SGD(layer.parameters(), 0.1), layer.weight.clone()
    with torch.autocast("cuda"):
        y = layer(numbers(5, 8).cuda())
        probabilities = y.softmax(-1)
    assert (y.dtype, probabilities.dtype) == (torch.float16, torch.float32)
    scaler.scale(probabilities[:, 0].sum()).backward()
    scaler.step(optimizer)
    scaler.update()
    assert (scaler.get_scale(), torch.equal(layer.weight, before)) == (2.0**29, True)


def test_generators():
    def draw(generator=None):
        return torch.rand(4, device="cuda", generator=generator).tolist()

    torch.manual_seed(1)
    on_host = torch.get_rng_state()
    first, state, second = draw(), torch.cuda.get_rng_state(), draw()
    F.dropout(torch.ones(8, device="cuda"))
    assert first != second and torch.equal(torch.get_rng_state(), on_host)
    torch.cuda.set_rng_state(state)
    assert draw() == second
    assert draw(torch.Generator("cuda").manual_seed(1)) == first != draw(torch.Generator("cuda").manual_seed(2))


def test_checkpointing_repeats_the_dropout():
    x = torch.ones(64, device="cuda", requires_grad=True)
    y = torch.utils.checkpoint.checkpoint(F.dropout, x, use_reentrant=False)
    y.sum().backward()
    close(x.grad, y)


def test_streams_events_and_pinned_memory():
    side, pinned = torch.cuda.Stream(), torch.arange(300.0).pin_memory()
    with torch.cuda.stream(side):
        y = double(pinned.to("cuda", non_blocking=True) + 1)
    torch.cuda.current_stream().wait_event(side.record_event())
    y.record_stream(torch.cuda.current_stream())
    result = double(y).to("cpu", non_blocking=True)
    torch.cuda.synchronize()
    assert result.is_pinned()
    close(result, 4 * (pinned + 1))


def test_a_graph_replays_operators_and_kernels_on_new_input():
    x, pinned, graph = torch.ones(200, device="cuda"), torch.zeros(200).pin_memory(), torch.cuda.CUDAGraph()
    double(x)
    with torch.cuda.graph(graph):
        x.copy_(pinned, non_blocking=True)
        y = double(double(x + 1).sqrt())[x.long() % 3]
        noise = torch.rand(4, device="cuda")
    seen = []
    for value in 1, 7:
        pinned.fill_(value)
        graph.replay()
        close(y, torch.full([200], 2 * (2 * value + 2) ** 0.5))
        seen.append(noise.tolist())
    assert seen[0] != seen[1]


def test_graphed_callables_train():
    layer = nn.Sequential(nn.Linear(8, 4), nn.ReLU())
    graphed = torch.cuda.make_graphed_callables(copy.deepcopy(layer).cuda(), (torch.zeros(5, 8, device="cuda"),))
    graphed(numbers(5, 8).cuda()).sum().backward()
    layer(numbers(5, 8)).sum().backward()
    close(graphed[0].weight.grad, layer[0].weight.grad)


def test_a_graphs_tensors_last_as_long_as_it_does():
    def free_megabytes():
        torch.empty(1, device="cuda")
        return torch.cuda.mem_get_info()[0] >> 20

    before, graph = free_megabytes(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        torch.zeros(64 << 20, dtype=torch.uint8, device="cuda")
    graph.replay()
    assert before - free_megabytes() >= 64
    del graph
    # The driver releases what a graph owns in a thread of its own.
    assert any(before - free_megabytes() < 64 or time.sleep(0.1) for _ in range(600))


def test_the_profiler_sees_the_operators():
    with torch.profiler.profile() as profile:
        torch.ones(3, device="cuda").sin()
    assert "aten::sin" in [event.key for event in profile.key_averages()]


def test_memory_statistics():
    gc.collect()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    x = torch.empty(1000, device="cuda")
    assert torch.cuda.memory_allocated() - before == 4096
    del x
    assert (torch.cuda.memory_allocated(), torch.cuda.max_memory_allocated()) == (before, before + 4096)
    assert torch.accelerator.memory_allocated() == before


def add_one(tensor):
    tensor += 1
    torch.cuda.synchronize()


def test_a_tensor_is_shared_with_another_process():
    x = torch.arange(4, device="cuda")
    process = torch.multiprocessing.get_context("spawn").Process(target=add_one, args=(x[1:],))
    process.start()
    process.join()
    assert x.tolist() == [0, 2, 3, 4]


@pytest.mark.parametrize("mode", ["default", "reduce-overhead"])
def test_compile(mode):
    def function(x, weight):
        y = F.layer_norm(x @ weight, [8]).relu()
        torch._dynamo.graph_break()
        return y.softmax(-1)[:, 0].sum()

    def results(function, device):
        x, weight = numbers(5, 8).to(device), numbers(8, 8).to(device).requires_grad_()
        function(x, weight).backward()
        return weight.grad

    close(results(torch.compile(function, mode=mode), "cuda"), results(function, "cpu"))


def test_extension():
    close(extension()(numbers(300).cuda(), 300), 2 * numbers(300))


def test_a_kernel_writes_a_pinned_tensor():
    y = double_into(torch.ones(100, device="cuda"), torch.empty(100, pin_memory=True), 100)
    torch.cuda.synchronize()
    assert y.tolist() == [2] * 100


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_one_kernel_takes_tensors(device):
    import ptxsan
    from kernels import double_kernel

    x = torch.arange(8, dtype=torch.bfloat16, device=device)
    ptxsan.triton(double_kernel)[(1,)](x[:4], y=x[4:], n=4, BLOCK=32)
    assert x.tolist() == [0, 1, 2, 3, 0, 2, 4, 6]
    with pytest.raises(ptxsan.KernelError, match="out-of-bounds read of 2 bytes"):
        ptxsan.triton(double_kernel)[(1,)](x[:3], x[4:], 4, BLOCK=32)
