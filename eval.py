"""The same as `htsnet eval`."""

import sys

from htsnet_jax.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["eval", *sys.argv[1:]]))
