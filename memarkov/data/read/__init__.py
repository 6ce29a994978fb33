"""The layouts of the user's table, each read into a `PanelData`.

`long`, `wide`, `spells`, `lists` and `counts` read one layout each, and `partitions` reads a Dask frame through `long`.
Each codes the states, arranges the rows by unit and time (`grid`), and builds the panel from the two (`build`).
"""
