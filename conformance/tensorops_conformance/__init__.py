"""The tensorops contract as a test suite for any installed backend.

Run it with `tensorops conformance`. This module imports nothing, because pytest loads
`tensorops_conformance.pytest_plugin` through it at every start.
"""
