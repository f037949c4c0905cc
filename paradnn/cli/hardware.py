"""`paradnn hardware`."""

from paradnn.cli import options


def hardware(format: options.TableFormat = "table") -> None:
    """List the chips of the catalogue, which --on can estimate."""
    from paradnn.api.hardware import hardware as catalogue
    from paradnn.cli.tables import print_table

    table = catalogue()
    print_table(table.drop(columns=["note", "sources"]) if format == "table" else table, format)
