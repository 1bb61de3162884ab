"""Prints what a header promises, one fact a line: its prototypes, constants, and the places of its fields.

    describe_header.py HEADER

The C compiler has the last word on values and offsets.
"""

import re
import subprocess
import sys
import tempfile
from pathlib import Path


def facts(header: Path) -> list[str]:
    source = re.sub(r"/\*.*?\*/|^#.*?$", "", header.read_text(), flags=re.DOTALL | re.MULTILINE)
    declarations = re.findall(r"^(?:\w[^;{}(]*\bvkattn_\w+\([^;]*|typedef [^;{]*);", source, re.MULTILINE)
    numbers = [(name, name) for name in re.findall(r"(VKATTN_\w+) =", source)]
    for struct, body in re.findall(r"typedef struct (\w+) \{(.*?)\}", source, re.DOTALL):
        for member in body.split(";")[:-1]:
            for field in re.findall(r"\(\*(\w+)\)", member) or re.findall(r"(\w+)(?:\[\d+\])?(?:,|$)", member):
                numbers.append((f"{struct}.{field}, of {' '.join(member.split())}, at", f"offsetof({struct}, {field})"))

    prints = "".join(f'printf("%s %ld\\n", "{label}", (long){value});' for label, value in numbers)
    with tempfile.TemporaryDirectory() as folder:
        program = f"{folder}/facts"
        subprocess.run(["cc", "-include", header, "-include", "stdio.h", "-x", "c", "-o", program, "-"],
                       input=f"int main(void) {{ {prints} }}", text=True, check=True)
        printed = subprocess.run([program], capture_output=True, text=True, check=True).stdout
    return [" ".join(declaration.split()) for declaration in declarations] + printed.splitlines()


if __name__ == "__main__":
    print(*facts(Path(sys.argv[1])), sep="\n")
