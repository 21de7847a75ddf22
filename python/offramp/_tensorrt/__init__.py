"""The Python driver: it replays layer lists on NVIDIA's own wheel, and runs the engines."""
