extern "C" void plugin_allocate() {
  void *data;
  cudaMalloc(&data, 100);  // @plugin
}
