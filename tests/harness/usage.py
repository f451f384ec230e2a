"""What a process on a host has used so far. Both fail if the process has ended."""

from harness.lab import Host

# A process's CPU clock also counts its threads that have ended, which /proc/PID/task does not.
CPU_CLOCK = "import sys, time; print(time.clock_gettime(~int(sys.argv[1]) << 3 | 2))"


def cpu_seconds(host: Host, pid: int) -> float:
    return float(host.run("python3", "-c", CPU_CLOCK, str(pid)).stdout)


def peak_mib(host: Host, pid: int) -> float:
    return int(host.run("grep", "VmHWM", f"/proc/{pid}/status").stdout.split()[1]) / 1024
