"""Makes gdb print a pullback::Tensor's type, shape and first values.

Load it with `source tools/gdb/pullback_printers.py`. It only reads memory, so it works on core files too.
"""

import itertools
import math
import struct

import gdb
import gdb.printing

MOST_VALUES = 12

# In the order of ScalarType. bfloat16 has no code: it is the upper half of a float32.
DTYPES = [
    ("uint8", "B"),
    ("int8", "b"),
    ("int16", "h"),
    ("int32", "i"),
    ("int64", "q"),
    ("float16", "e"),
    ("float32", "f"),
    ("float64", "d"),
    ("bool", "?"),
    ("bfloat16", "H"),
    ("uint16", "H"),
]
DEVICES = ["cpu", "cuda", "sim", "mps"]


def read(address: int, code: str, count: int = 1) -> tuple[float, ...]:
    layout = f"={count}{code}"
    if count == 0:
        return ()
    return struct.unpack(layout, gdb.selected_inferior().read_memory(address, struct.calcsize(layout)))


def read_element(data: int, offset: int, dtype: str, code: str) -> str:
    (value,) = read(data + offset * struct.calcsize(code), code)
    if dtype == "bfloat16":
        (value,) = struct.unpack("=f", struct.pack("=I", int(value) << 16))
    return f"{value:g}" if isinstance(value, float) else str(value).lower()


class TensorPrinter:
    def __init__(self, tensor: gdb.Value) -> None:
        self.head = tensor["head_"]["object_"]

    def to_string(self) -> str:
        if int(self.head) == 0:
            return "undefined Tensor"
        try:
            return self.describe(self.head["view"])
        except (gdb.error, IndexError):
            return f"unreadable Tensor at {int(self.head):#x}"

    @staticmethod
    def describe(view: gdb.Value) -> str:
        geometry = view["geometry"]["object_"]
        rank = int(geometry["dim_"])
        numbers = [int(number) for number in read(int(geometry + 1), "q", 2 * rank)]
        sizes, strides = numbers[:rank], numbers[rank:]
        dtype, code = DTYPES[int(geometry["dtype_"])]
        device = DEVICES[int(geometry["device_"]["type_"])]
        place = "" if device == "cpu" else f" on {device}:{int(geometry['device_']['index_'])}"

        indices = itertools.product(*(range(min(size, MOST_VALUES)) for size in sizes))
        offsets = [sum(i * s for i, s in zip(index, strides)) for index in itertools.islice(indices, MOST_VALUES)]
        values = [read_element(int(view["data"]), offset, dtype, code) for offset in offsets]
        if math.prod(sizes) > MOST_VALUES:
            values.append("...")
        return f"Tensor {dtype} {sizes}{place} = {{{', '.join(values)}}}"


printers = gdb.printing.RegexpCollectionPrettyPrinter("pullback")
printers.add_printer("Tensor", "^pullback::Tensor$", TensorPrinter)
gdb.printing.register_pretty_printer(gdb.current_objfile(), printers, replace=True)
