"""A torch device that computes on the CPU, is as strict as a GPU, and counts the host's waits.

It refuses to mix with CPU tensors or to become a NumPy array. It cannot be taken out of a process.
"""

from collections import Counter
from functools import partial

import torch
from torch.utils.backend_registration import _setup_privateuseone_for_python_backend

_setup_privateuseone_for_python_backend("mock")
DEVICE = torch.device("mock:0")
torch.mock.get_amp_supported_dtype = lambda: [torch.bfloat16]
aten = torch.ops.aten
waits = Counter()

ANSWERS_THE_HOST = {"_local_scalar_dense", "equal", "masked_select", "nonzero", "_unique2"}
TAKES_CPU_INDICES = {"index", "index_put", "index_put_", "_index_put_impl_"}
# These touch no memory, so the CPU's kernels serve any device.
VIEWS = {aten.as_strided.default, aten.view.default, aten._reshape_alias.default}
# Their generic versions would call for kernels of the device's own, or for several slow ones.
GENERIC = (
    *(aten.convolution.default, aten.convolution_backward.default, aten.copy_.default),
    *(aten.clone.default, aten.sum.default, aten.mean.default),
)
CPU_KERNEL = torch._C.DispatchKeySet(torch._C.DispatchKey.CPU)


def alias_on_cpu(tensor, storage):
    return torch.empty(0, dtype=tensor.dtype).set_(storage.memory, *layout_of(tensor))


def layout_of(tensor):
    return tensor.storage_offset(), tensor.shape, tensor.stride()


def storage_on_device(memory):
    storage = torch._C._construct_storage_from_data_pointer(
        memory.data_ptr(), DEVICE, memory.nbytes()
    )
    storage.memory = memory
    return storage


def alias_on_device(tensor, known, into=None):
    """`known` maps the memory of an operator's arguments to their storages, which views share."""
    memory = tensor.untyped_storage()
    storage = known.get((memory._cdata, memory.data_ptr()))
    storage = storage_on_device(memory) if storage is None else storage
    into = torch._C._acc.create_empty_tensor((0,), tensor.dtype) if into is None else into
    aten.set_.source_Storage_storage_offset.redispatch(
        CPU_KERNEL, into, storage, *layout_of(tensor)
    )
    return into


def inspect(name, tensors):
    on_cpu = [each for each in tensors if each.is_cpu and each.ndim]
    indexes = name in TAKES_CPU_INDICES and not tensors[0].is_cpu
    if on_cpu and not (name == "copy_" or (indexes and not on_cpu[-1].is_floating_point())):
        raise RuntimeError(f"{name} expected all tensors on one device, found {DEVICE} and cpu")
    indices = tensors[1:] if name == "index" else tensors[1:-1]
    masks = indexes and any(each.dtype == torch.bool for each in indices)
    if name in ANSWERS_THE_HOST or on_cpu or masks:
        waits[name] += 1


def mapped(function, value):
    """An operator's values nest only in tuples and lists, so torch's slower pytrees can rest."""
    if isinstance(value, (tuple, list)):
        return [mapped(function, each) for each in value]
    return function(value)


def run_on_cpu(operator, *arguments, **keywords):
    """Tests spend most of their time here, so it passes over the values only once."""
    tensors, originals, known = [], {}, {}

    def there(value):
        if isinstance(value, torch.Tensor):
            tensors.append(alias := value)
            if not value.is_cpu:
                storage = value.untyped_storage()
                known[storage.memory._cdata, storage.data_ptr()] = storage
                alias = alias_on_cpu(value, storage)
            originals[id(alias)] = value
            return alias
        if isinstance(value, torch.device):
            return torch.device("cpu") if value.type == DEVICE.type else value
        return value.memory if isinstance(value, torch.UntypedStorage) else value

    def back(value):
        if not isinstance(value, torch.Tensor):
            return value
        original = originals.get(id(value))
        return value if original is value else alias_on_device(value, known, original)

    arguments = mapped(there, arguments)
    keywords = {key: mapped(there, each) for key, each in keywords.items()}
    inspect(name := operator.overloadpacket.__name__, tensors)
    if (generator := keywords.get("generator")) and generator._cdata not in Generator.on_device:
        raise RuntimeError(f"{operator} expected a generator on {DEVICE}")
    if name == "remainder":  # Its divisor arrives as a plain number.
        operator = aten.remainder
    results = mapped(back, returned := operator(*arguments, **keywords))
    return tuple(results) if isinstance(returned, tuple) else results


class Generator(torch.Generator):
    on_device = set()  # noqa: RUF012

    def __new__(cls, device="cpu"):
        generator = super().__new__(cls, "cpu")
        is_ours = torch.device(device).type == DEVICE.type
        (cls.on_device.add if is_ours else cls.on_device.discard)(generator._cdata)
        return generator


def clone_storage(storage, usual=torch.UntypedStorage.clone):
    return (
        usual(storage) if storage.device.type == "cpu" else storage_on_device(usual(storage.memory))
    )


def operators_with_cpu_kernels():
    for name in torch._C._dispatch_get_registrations_for_dispatch_key("CPU"):
        if name.startswith("aten::"):
            packet, _, overload = name.removeprefix("aten::").partition(".")
            yield getattr(getattr(aten, packet), overload or "default")


def kernel_of(operator):
    if operator in VIEWS:
        return partial(operator.redispatch, CPU_KERNEL)
    return partial(run_on_cpu, operator)


everything, some = torch.library.Library("_", "IMPL"), torch.library.Library("aten", "IMPL")
everything.fallback(run_on_cpu, "PrivateUse1")
for each in (*operators_with_cpu_kernels(), *GENERIC):
    some.impl(each, kernel_of(each), "PrivateUse1")
torch.Generator, torch.UntypedStorage.clone = Generator, clone_storage
