"""Pictures of the states, of what differs between them, and of how the particles lie along each variation."""

from typing import List, Optional, Tuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgb
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from scipy import ndimage

from tiltvalidation.core.jumpers.images.result import ImageEvidence, Profile, Variation
from tiltvalidation.core.jumpers.maps.result import MapEvidence
from tiltvalidation.core.jumpers.result import JumperResult
from tiltvalidation.report.phrases import percent
from tiltvalidation.report.plots import style
from tiltvalidation.report.text.variation import has_continuum

MOST_STATES = 8
STATES_SIZE = (style.WHOLE, 1.75)
ROW_INCHES = 1.7


def state_pictures(result: JumperResult, maps: Optional[MapEvidence]) -> List[Tuple[str, np.ndarray]]:
    """A heading and a section for each state: through the strongest variations, or else across z."""
    images, pictures = result.examined, []
    if images:
        plane = _telling_plane(images)
        for number, state in enumerate(result.states, 1):
            if state.population is not None:
                name = f"Part {number}" if has_continuum(result) else f"State {number}"
                share = percent(images.populations[state.population].share)
                heading = f"{name}: {share}" + ("" if state.classes else ", hidden")
                pictures.append((heading, ndimage.map_coordinates(images.population_maps[state.population], plane)))
    elif maps:
        for number, group in enumerate(result.groups, 1):
            members = [index for index, each in enumerate(maps.classes) if each.number in group]
            sizes = [maps.classes[index].particles for index in members]
            if members:
                share = f": {percent(sum(sizes) / result.n_particles)}" if result.n_particles else ""
                pictures.append((f"State {number}{share}", np.average(maps.slices[members, 0], 0, sizes)))
    return pictures[:MOST_STATES]


def draw_states(pictures: List[Tuple[str, np.ndarray]], figure: Figure) -> None:
    spare = max(6 - len(pictures), 0) * 1.55
    row = style.panels(figure, [1] * len(pictures), left=0.02, right=0.02 + spare, bottom=0.02, top=0.25, gap=0.1)
    low, high = np.percentile([section for _, section in pictures], [1, 99.8])
    for axes, (heading, section) in zip(row, pictures):
        axes.set_axis_off()
        axes.imshow(section, cmap="gray", vmin=low, vmax=high, origin="lower", interpolation="bicubic")
        style.name_axes(axes, title=heading)


def draw_variations(images: ImageEvidence, indices: List[int], figure: Figure) -> None:
    """A row for each variation: its map from three sides, and the distribution of the particles along it."""
    height = figure.get_size_inches()[1]
    body = np.average(images.population_maps, 0, [each.share for each in images.populations])
    for row, index in enumerate(indices):
        variation, profile = images.variations[index], images.profiles[index]
        edges = {"top": row * ROW_INCHES + 0.25, "bottom": height - (row + 1) * ROW_INCHES + 0.05}
        (sides,) = style.panels(figure, left=0.02, right=style.WHOLE - 4.3, **edges)
        _draw_difference(sides, body, profile.difference)
        style.name_axes(sides, title=f"{variation.kind.capitalize()}, seen along z, y and x")
        (spread,) = style.panels(figure, left=4.9, top=edges["top"], bottom=edges["bottom"] + 0.35)
        _draw_distribution(spread, variation, profile)
    handles = [
        Patch(color=style.ORANGE, label="Gained towards the right"),
        Patch(color=style.SKY, label="Lost"),
        Patch(color=style.PALE, label="Particles as measured"),
        Line2D([], [], color=style.BLUE, label="With the noise taken out"),
    ]
    style.legend_below(figure, handles, 4)


def _telling_plane(images: ImageEvidence) -> np.ndarray:
    """The voxel indices (3, box, box) of a plane through the centre and the places of the two strongest variations."""
    places = [images.variations[index].centre_angstrom for index in images.real()]
    axes = np.linalg.qr(np.array([*places[:2], [1, 0, 0], [0, 1, 0]], float).T)[0].T[:2, ::-1]
    steps = np.arange(images.population_maps.shape[1]) - images.population_maps.shape[1] // 2
    return axes[0][:, None, None] * steps + axes[1][:, None, None] * steps[:, None] - steps[0]


def _draw_difference(axes: Axes, body: np.ndarray, difference: np.ndarray) -> None:
    """The map's projections in grey, tinted by the largest gain and the largest loss along each line of sight."""
    grey, gain, loss = (
        np.hstack([reduce(data, axis) for axis in range(3)])
        for reduce, data in ((np.sum, body.clip(0)), (np.max, difference), (np.max, -difference))
    )
    picture = np.repeat(0.75 * grey[..., None] / (grey.max() or 1), 3, axis=2)
    strength = np.clip(2 * np.maximum(gain, loss) / (np.abs(difference).max() or 1) - 0.6, 0, 1)[..., None]
    tint = np.where((gain > loss)[..., None], to_rgb(style.ORANGE), to_rgb(style.SKY))
    axes.set_axis_off()
    axes.set_anchor("W")
    axes.imshow(picture * (1 - strength) + tint * strength, origin="lower", interpolation="bicubic")


def _draw_distribution(axes: Axes, variation: Variation, profile: Profile) -> None:
    scale, unit = 100, "Change of mass (% of the particle)"
    if variation.magnification is not None:
        unit = "Magnification (%)"
    elif variation.motion_angstrom is not None:
        scale, unit = 1, "Motion from the mean (Å)"
    axes.fill_between(scale * profile.grid, profile.measured, step="mid", color=style.PALE, lw=0)
    axes.plot(scale * profile.grid, profile.density, color=style.BLUE)
    top = max(profile.density.max(), profile.measured.max())
    for place, share in zip(profile.positions, variation.shares or []):
        axes.text(scale * place, 1.03 * top, percent(share), ha="center", va="bottom", fontsize=style.SMALL)
    axes.set(ylim=(0, 1.2 * top), yticks=[])
    shape = {True: "A continuum", False: "Separate positions", None: "Separate positions or a continuum"}
    style.name_axes(axes, unit, "Particles", shape[variation.continuous])
