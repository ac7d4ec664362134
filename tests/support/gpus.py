"""An nvidia-smi for pretend GPUs. It answers in the form that driver 580 does."""

_PROGRAM = """#!/bin/sh
cd "${0%/*}"
[ ! -e broken ] || { echo "Failed to initialize NVML: Driver/library version mismatch"; exit 18; }
[ ! -e hung ] || exec sleep 600
case $1 in
  --query-gpu=index) cut -d ' ' -f 2 gpus ;;
  --query-gpu=uuid,index) cat gpus ;;
  --query-gpu=index,uuid,name,memory.total,memory.used,utilization.gpu)
    awk -F ', ' '{ print $2 ", " $1 ", NVIDIA H100 80GB HBM3, 81559, 1231, 99" }' gpus ;;
  --query-compute-apps=gpu_uuid,pid) cat apps ;;
  *) echo "Field \\"${1#*=}\\" is not a valid field to query."; exit 2 ;;
esac
"""


class PretendGpus:
    """Put `folder` on the PATH."""

    def __init__(self, folder, count):
        self.folder = folder
        folder.mkdir()
        (folder / "nvidia-smi").write_text(_PROGRAM)
        (folder / "nvidia-smi").chmod(0o755)
        (folder / "gpus").write_text("".join(f"{self._uuid(index)}, {index}\n" for index in range(count)))
        self.used_by({})

    def used_by(self, pids):
        """Sets the process on each GPU, by its index."""
        (self.folder / "new").write_text("".join(f"{self._uuid(gpu)}, {pid}\n" for gpu, pid in pids.items()))
        (self.folder / "new").replace(self.folder / "apps")

    @staticmethod
    def _uuid(index):
        return f"GPU-d1fa3d12-0000-0000-0000-{index:012x}"
