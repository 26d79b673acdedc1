"""Packs a hunch binary as a Python wheel, and prints its path. pip installs it as the command `hunch`.

A binary that needs more of a machine than the manylinux tag promises is refused, and no wheel is left.
The packages of wheel-tools.txt must be on the PYTHONPATH.
"""

import argparse
import json
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path

from packaging.version import Version

ROOT = Path(__file__).resolve().parents[2]


def run_module(*arguments: str | Path) -> str:
    """What a module of Python's prints. Its failure ends this program."""
    result = subprocess.run([sys.executable, "-m", *arguments], capture_output=True, text=True, check=False)
    if result.returncode != 0:
        sys.exit(f"error: {arguments[0]} failed:\n{result.stderr}{result.stdout}")
    return result.stdout


def lay_out(binary: Path, platform: str, tree: Path) -> None:
    """Writes the wheel's files, but for their list, which `wheel pack` adds."""
    manifest = tomllib.loads((ROOT / "Cargo.toml").read_text(encoding="utf-8"))
    package = manifest["workspace"]["package"]
    # Cargo's 0.2.0-rc.1 is Python's 0.2.0rc1.
    version = Version(package["version"])

    command = tree / f"hunch-{version}.data/scripts/hunch"
    command.parent.mkdir(parents=True)
    shutil.copyfile(binary, command)
    command.chmod(0o755)

    info = tree / f"hunch-{version}.dist-info"
    (info / "licenses").mkdir(parents=True)
    shutil.copyfile(ROOT / "LICENSE", info / "licenses/LICENSE")
    metadata = {
        "Metadata-Version": "2.4",
        "Name": "hunch",
        "Version": version,
        "Summary": manifest["package"]["description"],
        "License-Expression": package["license"],
        "License-File": "LICENSE",
    }
    wheel = {"Wheel-Version": "1.0", "Generator": "hunch", "Root-Is-Purelib": "false", "Tag": f"py3-none-{platform}"}
    for name, fields in (("METADATA", metadata), ("WHEEL", wheel)):
        (info / name).write_text("".join(f"{key}: {value}\n" for key, value in fields.items()), encoding="utf-8")


def audit(wheel: Path, glibc: Version) -> None:
    """Ends this program unless the wheel's symbol versions and shared libraries are those of manylinux at `glibc`."""
    report = json.loads(run_module("auditwheel", "show", "--json", wheel))
    # Such as manylinux_2_17_x86_64, or linux_x86_64 if no manylinux has what the binary needs.
    oldest_tag = report["overall_tag"]
    if oldest_tag.startswith("manylinux_") and Version(".".join(oldest_tag.split("_")[1:3])) <= glibc:
        return
    lines = [f"error: the binary does not fit {wheel.name}: the oldest tag that it fits is {oldest_tag}."]
    lines += [f"It needs {library}, which manylinux does not have." for library in report["external_libs"]]
    lines += [f"Of {library} it needs {', '.join(needed)}." for library, needed in report["versioned_symbols"].items()]
    sys.exit("\n".join(lines))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("binary", type=Path)
    parser.add_argument("--architecture", required=True, choices=["x86_64", "aarch64"])
    parser.add_argument("--glibc", required=True, type=Version, help="the oldest that it is to run on, such as 2.28")
    parser.add_argument("--out", required=True, type=Path, metavar="FOLDER")
    args = parser.parse_args()
    if not args.binary.is_file():
        parser.error(f"{args.binary} is not a file")

    with tempfile.TemporaryDirectory() as scratch:
        tree = Path(scratch, "tree")
        lay_out(args.binary, f"manylinux_{args.glibc.major}_{args.glibc.minor}_{args.architecture}", tree)
        run_module("wheel", "pack", tree, "--dest-dir", scratch)
        [wheel] = Path(scratch).glob("*.whl")
        audit(wheel, args.glibc)
        args.out.mkdir(parents=True, exist_ok=True)
        print(shutil.move(wheel, args.out / wheel.name))


if __name__ == "__main__":
    main()
