"""Builds rhgnn.ptx with NVRTC, or checks that it is current and assembles with no spills."""

import argparse
import ctypes
import os
import re
import subprocess
import sys
from pathlib import Path

KERNELS = Path(__file__).resolve().parent
PTX = KERNELS / "rhgnn.ptx"
ARCHITECTURES = (70, 75, 80, 86, 89, 90)
# On the last of those, so that five blocks fit on a multiprocessor. Kernels that read a mask, or
# either of the half types, may leave room for only four.
REGISTERS, MORE_REGISTERS = 48, 64


def compiled(tools: Path) -> str:
    folder = tools / "nvidia" / "cuda_nvrtc" / "lib"
    # NVRTC opens its built-ins by name, which finds them once they are loaded.
    ctypes.CDLL(str(next(folder.glob("libnvrtc-builtins.so.*"))))
    nvrtc, program = ctypes.CDLL(str(folder / "libnvrtc.so.12")), ctypes.c_void_p()
    source = (KERNELS / "rhgnn.cu").read_bytes()
    if nvrtc.nvrtcCreateProgram(ctypes.byref(program), source, b"rhgnn.cu", 0, None, None):
        sys.exit("NVRTC could not start")

    def text(what: str) -> str:
        size = ctypes.c_size_t()
        getattr(nvrtc, f"nvrtcGet{what}Size")(program, ctypes.byref(size))
        buffer = ctypes.create_string_buffer(size.value)
        getattr(nvrtc, f"nvrtcGet{what}")(program, buffer)
        return buffer.value.decode()

    options = [f"-arch=compute_{ARCHITECTURES[0]}".encode(), b"-I" + os.fsencode(KERNELS)]
    options.append(f"-maxrregcount={REGISTERS}".encode())  # a hint, which `assemble` checks
    failed = nvrtc.nvrtcCompileProgram(program, 3, (ctypes.c_char_p * 3)(*options))
    if failed or text("ProgramLog"):
        sys.exit(text("ProgramLog") or f"NVRTC failed with status {failed}")
    return text("PTX")


def assemble(tools: Path, architecture: int) -> None:
    ptxas = tools / "nvidia" / "cuda_nvcc" / "bin" / "ptxas"
    command = [str(ptxas), f"-arch=sm_{architecture}", "-v", "-Werror", "-o", os.devnull, str(PTX)]
    done = subprocess.run(command, capture_output=True, text=True)
    report = done.stdout + done.stderr
    local = re.findall(r"(\d+) bytes (?:stack frame|spill)", report)
    if done.returncode or not local or any(map(int, local)):
        sys.exit(f"{report}sm_{architecture}: ptxas failed, or a kernel uses local memory")
    registers = [int(count) for count in re.findall(r"Used (\d+) registers", report)]
    for name, count in zip(re.findall(r"entry function '(\w+)'", report), registers, strict=True):
        most = MORE_REGISTERS if re.search("masked|halves", name) else REGISTERS
        if architecture == ARCHITECTURES[-1] and count > most:
            sys.exit(f"{report}sm_{architecture}: {name} takes over {most} registers")
    print(f"sm_{architecture}: {len(registers)} kernels, no spills, {max(registers)} registers")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("action", choices=("build", "check"))
    parser.add_argument("tools", type=Path, help="where NVIDIA's wheels are installed")
    options = parser.parse_args()
    text = compiled(options.tools)
    if options.action == "build":
        PTX.write_text(text)
    elif text != PTX.read_text():
        sys.exit("kernels/rhgnn.ptx is not what the sources compile to. Run `make ptx`.")
    if re.search(r"\s(atom|red)\.", text):
        sys.exit("a kernel uses an atomic operation, so its sums have no fixed order")
    if re.search(r"\s(ld|st)\.(v\d\.)?[bfsu]\d", text):
        sys.exit("a kernel loads or stores through a generic address, which is slower")
    for architecture in ARCHITECTURES:
        assemble(options.tools, architecture)


if __name__ == "__main__":
    main()
