"""What `SummaryWriter` promises beyond PyTorch's, with which tests/libraries compares it."""

import subprocess
import sys

import mpsarray as mp
from mpsarray.utils.tensorboard import SummaryWriter


def checked(content):
    """`content` and its CRC-32C, masked as in a TFRecord file."""
    crc = 0xFFFFFFFF
    for byte in content:
        crc ^= byte
        for _ in range(8):
            crc = (crc >> 1) ^ (0x82F63B78 * (crc & 1))
    crc ^= 0xFFFFFFFF
    return content + (((crc >> 15 | crc << 17) + 0xA282EAD8) % 2**32).to_bytes(4, "little")


def test_events_are_on_disk_at_once_in_a_file_for_each_writer(backend, tmp_path):
    for writer in [SummaryWriter(tmp_path / "run") for _ in range(2)]:
        writer.add_scalar("lo s", mp.tensor([1.5], requires_grad=True).bfloat16(), 300, 2.0)
    event = bytes.fromhex("09 0000000000000040  10 ac02  2a0d 0a0b  0a04 6c6f2073  15 0000c03f")
    record = checked(len(event).to_bytes(8, "little")) + checked(event)
    files = [file.read_bytes() for file in (tmp_path / "run").glob("events.out.tfevents.*")]
    assert [data.endswith(record) and b"brain.Event:2" in data for data in files] == [True, True]


def test_files_sort_in_the_order_of_their_writers(tmp_path):
    for n in range(8):
        SummaryWriter(tmp_path, filename_suffix=f".{n}")
    assert [int(file.suffix[1:]) for file in sorted(tmp_path.iterdir())] == list(range(8))


def test_pytorch_is_not_imported():
    program = "import sys, mpsarray.utils.tensorboard; sys.exit('torch' in sys.modules)"
    subprocess.run([sys.executable, "-c", program], check=True)
