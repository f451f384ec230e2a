"""Scheduler findings, `why` and probes, against an unmodified kube-scheduler."""
