"""Execute a kernel of ours on one warp, as NVIDIA's PTX manual describes each instruction. It knows only those."""

import operator
import re
import struct

LANES = range(32)
_FORMATS = {"u32": "I", "b32": "I", "f32": "I", "u64": "Q"}
_OPERATIONS = {
    "mov": lambda a: a,
    "cvt": lambda a: a,
    "not": operator.invert,
    "xor": operator.xor,
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "mad": lambda a, b, c: a * b + c,
    "fma": lambda a, b, c: a * b + c,
}
_COMPARISONS = {"ge": operator.ge, "ne": operator.ne, "neu": operator.ne}


def run(ptx, kernel, memory, *arguments, block=0, blocks=1, sm=0):
    """Addresses are offsets into `memory`, a bytearray. A register holds bits, whatever its type."""
    header, body = re.search(rf"\.entry {kernel}\((.*?)\)\s*{{(.*?)\n}}", ptx.decode(), re.DOTALL).groups()
    parameters = dict(zip(re.findall(r"\.param \.u64 (\w+)", header), arguments, strict=True))
    text = re.sub(r"//.*", "", body).replace(":", ":;")
    program = [" ".join(line.split()) for line in text.split(";") if line.strip() and ".reg" not in line]
    common = {"%ctaid.x": block, "%nctaid.x": blocks, "%ntid.x": 32, "%smid": sm, **parameters}
    warp = [{**common, "%tid.x": lane, "%laneid": lane} for lane in LANES]
    threads = [_thread(program, registers, memory) for registers in warp]
    while True:
        # Each thread runs up to the next instruction that the whole warp executes together.
        (together,) = {next(thread, None) for thread in threads}
        if together is None:
            return
        _matrix_instruction(*_parse(together), warp, memory)


def _parse(line):
    name, _, rest = line.partition(" ")
    operands = re.findall(r"{[^}]*}|[^, ]+", rest)
    return name.split("."), [re.findall(r"%\w+", word) if word[0] == "{" else word for word in operands]


def _thread(program, registers, memory):
    at = 0
    while True:
        line = program[at]
        at += 1
        if line[0] == "@":
            guard, line = line[1:].split(" ", 1)
            if not registers[guard]:
                continue
        if line == "ret":
            return
        if line.startswith("bra "):
            at = program.index(f"{line[4:]}:")
        elif line.startswith(("mma", "wmma")):
            yield line
        elif not line.endswith(":"):
            _instruction(*_parse(line), registers, memory)


def _instruction(name, operands, registers, memory):
    kind, target = name[-1], operands[0]

    def value(word):
        if word[0] == "%":
            return _float(registers[word]) if kind == "f32" else registers[word]
        return float(word) if kind == "f32" else int(word, 0)

    if name[:2] == ["ld", "param"]:
        registers[target] = registers[operands[1][1:-1]]
    elif name[0] in ("ld", "st", "red"):
        names, place = operands if name[0] == "ld" else operands[::-1]
        names = names if isinstance(names, list) else [names]
        layout, address = f"{len(names)}{_FORMATS[kind]}", _address(place, registers)
        assert address % struct.calcsize(layout) == 0, "a misaligned address"
        held = struct.unpack_from(layout, memory, address)
        if name[0] == "ld":
            registers.update(zip(names, held, strict=True))
        else:
            added = held[0] if name[0] == "red" else 0
            struct.pack_into(layout, memory, address, *(value(word) + added for word in names))
    elif name[0] == "setp":
        found = _COMPARISONS[name[1]](value(operands[1]), value(operands[2]))
        registers[target] = found or ("or" in name and registers[operands[3]])
    else:
        result = _OPERATIONS[name[0]](*map(value, operands[1:]))
        bits = 64 if "wide" in name or any(part.endswith("64") for part in name) else 32
        registers[target] = _bits(result) if kind == "f32" else result % 2**bits


def _address(word, registers):
    base, _, offset = word[1:-1].partition("+")
    return registers[base] + int(offset or 0)


def _float(bits):
    return struct.unpack("f", struct.pack("I", bits))[0]


def _bits(number):
    return struct.unpack("I", struct.pack("f", number))[0]


def _place(instruction, matrix, lane, index):
    """Return the row and column of a lane's element."""
    if instruction == "wmma":
        # The manual leaves this layout open, so a right kernel works with any.
        return divmod((lane * (8 if matrix == "c" else 16) + index) * 37 % 256, 16)
    group, pair = lane // 4, lane % 4 * 2 + index % 2
    if matrix == "b":
        return pair + 8 * (index >= 2), group
    return group + 8 * (index % 4 >= 2), pair + 8 * (index >= 4)


def _gather(instruction, matrix, names, warp):
    found = {}
    for lane, registers in enumerate(warp):
        raw = struct.pack(f"{len(names)}I", *(registers[name] for name in names))
        for index, (element,) in enumerate(struct.iter_unpack("f" if matrix == "c" else "e", raw)):
            found[_place(instruction, matrix, lane, index)] = element
    return found


def _scatter(instruction, matrix, names, warp, elements):
    kind, count = ("f", len(names)) if matrix == "c" else ("e", 2 * len(names))
    for lane, registers in enumerate(warp):
        raw = struct.pack(f"{count}{kind}", *(elements[_place(instruction, matrix, lane, at)] for at in range(count)))
        registers.update(zip(names, struct.unpack(f"{len(names)}I", raw), strict=True))


def _matrix_instruction(name, operands, warp, memory):
    if name[1] == "load":
        (address,) = {_address(operands[1], registers) for registers in warp}
        assert address % 32 == 0, "a misaligned address"
        values = struct.unpack_from("256f" if name[-1] == "f32" else "256e", memory, address)
        order = 1 if "row" in name else -1
        _scatter("wmma", name[2], operands[0], warp, {divmod(at, 16)[::order]: values[at] for at in range(256)})
        return
    a, b, c = (_gather(name[0], matrix, names, warp) for matrix, names in zip("abc", operands[1:], strict=True))
    sums = {(i, j): start + sum(a[i, k] * b[k, j] for k in range(16)) for (i, j), start in c.items()}
    _scatter(name[0], "c", operands[0], warp, sums)
