"""Writes a PyTorch module that gives terms as a C++ encoding: `python -m attnpos.export FILE:CLASS`."""
