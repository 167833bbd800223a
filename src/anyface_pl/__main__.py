"""`python -m anyface_pl`, which is equivalent to `anyface`."""

from anyface_pl.cli.main import main

if __name__ == "__main__":
    main()
