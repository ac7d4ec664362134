"""Each module measures one part of the table: `measure(stage)` yields its figures."""
