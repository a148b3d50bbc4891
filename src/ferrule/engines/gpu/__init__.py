"""What CUDA and WebGPU share: a plan becomes commands on one ordered queue."""
