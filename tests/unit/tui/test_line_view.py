"""The base of the views that draw only their visible lines."""

from textual.app import App

from slurmtui.tui.widgets.grid import Grid


async def test_a_frame_can_be_drawn_between_a_removal_and_the_next_layout():
    app, grid = App(), Grid(str)
    async with app.run_test() as pilot:
        await app.mount(grid)
        await pilot.pause()
        region = grid.size.region
        await grid.remove()
        grid.refresh()
        assert [strip.text for strip in grid.render_lines(region)] == [" " * region.width] * region.height
