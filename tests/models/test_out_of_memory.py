import pytest
import torch

from harness.models.batches import in_batches, is_out_of_memory

SHORT_OF_MEMORY = [
    "CUDA error: out of memory\nCUDA kernel errors might be asynchronously reported",
    "CUDA driver error: CUDA_ERROR_OUT_OF_MEMORY",
    "CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate(handle)`",
    "cuDNN error: CUDNN_STATUS_ALLOC_FAILED",
    "cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED",
    "Unable to find a valid cuDNN algorithm to run convolution",
    "cuFFT error: CUFFT_ALLOC_FAILED",
    "MPS backend out of memory (MPS allocated: 5.56 GB, other allocations: 1.10 GB)",
    "Invalid buffer size: 19.45 GB",
    "could not create a primitive",
    "DefaultCPUAllocator: not enough memory: you tried to allocate 85684224 bytes.",
    "std::bad_alloc",
    "[ONNXRuntimeError] : 1 : FAIL : Failed to allocate memory for requested buffer of size 4096",
    "[ONNXRuntimeError] : 1 : FAIL : Available memory of 0 is smaller than requested bytes of 256",
]
OTHERS = [
    "CUDA error: an illegal memory access was encountered",
    "cuDNN error: CUDNN_STATUS_BAD_PARAM",
    "cudnn RNN backward can only be called in training mode",
    "could not create a primitive descriptor for the convolution forward propagation primitive.",
    "Can't allocate memory on the CUDA device using this package of OnnxRuntime.",
    "more than one element of the written-to tensor refers to a single memory location",
]


@pytest.mark.parametrize("kind", [getattr(torch, "AcceleratorError", RuntimeError), Exception])
def test_batches_shrink_for_lack_of_memory_and_for_nothing_else(kind):
    def sizes(message):
        def work(batch):
            if len(batch) > 2:
                raise kind(message)
            return len(batch)

        return in_batches(work, torch.arange(5), 8)

    for message in SHORT_OF_MEMORY:
        assert sizes(message) == [2, 2, 1]
    for message in OTHERS:
        with pytest.raises(kind):
            sizes(message)


def test_the_cpus_own_error_is_seen_through_a_wrapper():
    with pytest.raises(RuntimeError) as raised:
        torch.empty(2**60, dtype=torch.uint8)
    wrapper = ValueError("the model failed")
    assert not is_out_of_memory(wrapper)
    wrapper.__cause__ = raised.value
    assert is_out_of_memory(raised.value) and is_out_of_memory(wrapper)
