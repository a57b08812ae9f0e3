"""The parts of tools/gpu_check. They travel in its bundle, and so import nothing beyond the standard library."""
