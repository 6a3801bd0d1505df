"""The same as `offrl train`."""

from offrl_torch.cli import main

if __name__ == "__main__":
    raise SystemExit(main("train"))
