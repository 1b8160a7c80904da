"""Say here what this script does."""

import argparse


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("inputs", nargs="*", help="what to work on")
    for item in parser.parse_args().inputs:
        print(item)


if __name__ == "__main__":
    main()
