"""The same as `htsnet train`."""

import sys

from htsnet_jax.cli.main import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
