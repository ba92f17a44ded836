"""Prints the tests of the named modules that pass, or with --list all of them."""

import sys
import types
import unittest

from tempest.lib.services.network import subnets_client

# Debian's Tempest sleeps 10 s before it deletes a subnet, which would take most of the run.
subnets_client.time = types.SimpleNamespace(sleep=lambda _: None)


def name(test):
    return test.id().partition("[")[0]


def tests_in(suite):
    for item in suite:
        yield from tests_in(item) if isinstance(item, unittest.TestSuite) else [item]


class Result(unittest.TextTestResult):
    def addSuccess(self, test):
        super().addSuccess(test)
        print(name(test), flush=True)


listing = sys.argv[1] == "--list"
loader = unittest.TestLoader()
modules = loader.loadTestsFromNames(sys.argv[1 + listing :])
if loader.errors:
    sys.exit(loader.errors[0])
if listing:
    print(*map(name, tests_in(modules)), sep="\n")
else:
    unittest.TextTestRunner(verbosity=2, resultclass=Result).run(modules)
