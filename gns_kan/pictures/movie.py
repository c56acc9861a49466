"""GIF and MP4 of trajectories side by side. Dots are stamped straight into an image with a palette."""

import os
import subprocess
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np
from numba import njit
from PIL import Image, ImageColor, ImageDraw, ImageFont

from gns_kan.data.metadata import Metadata
from gns_kan.data.trajectory import Trajectory
from gns_kan.pictures.view import View
from gns_kan.runtime.errors import InputError, needs_extra
from gns_kan.runtime.files import NO_ROOM, atomic_path
from gns_kan.runtime.progress import progress_bar

HEADER = 32
FRAMES_PER_SECOND = 25
MOST_FRAMES = 500
GREYS = 16
"""The palette starts with these, from white to black, for text and walls."""
GREY_PALETTE = np.linspace(255, 0, GREYS).repeat(3).astype(int).tolist()
MP4_COMMENT = "Rendered by gns-kan"


def write_movie(path: Path, panels: Mapping[str, Trajectory], metadata: Metadata, size: int, step: int | None) -> None:
    """A panel's longer side has `size` pixels. Every `step`-th frame is shown; by default at most MOST_FRAMES."""
    first = next(iter(panels.values()))
    view = View(first, metadata, most=len(first.particle_types))
    colours, shades = np.unique(view.colours, return_inverse=True)
    palette = GREY_PALETTE + [value for colour in colours for value in ImageColor.getrgb(colour)]
    frames = range(0, len(first.positions), step or -(-len(first.positions) // MOST_FRAMES))
    images = _images(panels, view, (shades + GREYS).astype(np.uint8), frames, size, metadata.dt)
    with atomic_path(path) as partial:
        (_write_gif if path.suffix == ".gif" else _write_mp4)(partial, images, palette)


def is_our_movie(path: Path) -> bool:
    """Whether `write_movie` wrote the file: a GIF has our palette after its header, an MP4 our comment at its end."""
    with path.open("rb") as file:
        if path.suffix == ".gif":
            return file.read(13 + len(GREY_PALETTE))[13:] == bytes(GREY_PALETTE)
        file.seek(max(0, path.stat().st_size - 1024))
        return MP4_COMMENT.encode() in file.read()


def _images(
    panels: Mapping[str, Trajectory], view: View, shades: np.ndarray, frames: range, size: int, dt: float | None
) -> Iterator[np.ndarray]:
    scale = size / (view.upper - view.lower).max()
    font = ImageFont.load_default(15)
    width, height = (np.ceil((view.upper - view.lower) * scale / 2).astype(int) * 2).tolist()
    width = max(width, 240)  # for the header

    def pixels(points: np.ndarray) -> np.ndarray:
        columns = (points[..., 0] - view.lower[0]) * scale
        rows = (view.upper[1] - points[..., 1]) * scale + HEADER
        return np.stack([columns, rows], axis=-1)

    def background(walls: np.ndarray) -> Image.Image:
        image = Image.new("L", (width * len(panels), height + HEADER))
        pen = ImageDraw.Draw(image)
        for index, name in enumerate(panels):
            pen.text((index * width + 0.04 * size, 12), name, GREYS - 1, font)
            for ends in pixels(walls):
                pen.line((ends + np.array([index * width, 0])).ravel().tolist(), GREYS // 3)
        return image

    still = None if any(solid.velocity.any() for solid in view.solids) else background(view.walls)
    # A loop over stored frames reads several at a time.
    shown = [trajectory.part(slice(None, None, frames.step)).positions for trajectory in panels.values()]
    with progress_bar("Rendering", total=len(frames)) as bar:
        for frame, *positions in zip(frames, *shown, strict=False):
            image = still.copy() if still else background(view.solids_at(frame))
            label = f"t = {frame * dt:.4g}" if dt else f"frame {frame}"
            ImageDraw.Draw(image).text((image.width - 120, 12), label, GREYS - 1, font)
            canvas = np.array(image)
            for index, of_panel in enumerate(positions):
                points = pixels(view.project(of_panel))
                panel = canvas[:, index * width :][:, :width]
                _stamp(panel, points, shades, min(max(0.8, view.dot * scale / 2), size / 50))
            yield canvas
            bar.update()


@njit(cache=True)
def _stamp(canvas: Any, points: Any, shades: Any, radius: float) -> None:
    height, width = canvas.shape
    for k in range(len(points)):
        x = points[k, 0]
        y = points[k, 1]
        if -radius < x < width + radius and -radius < y < height + radius:
            for row in range(max(0, int(y - radius)), min(height, int(y + radius) + 2)):
                for column in range(max(0, int(x - radius)), min(width, int(x + radius) + 2)):
                    if (row - y) ** 2 + (column - x) ** 2 <= radius**2:
                        canvas[row, column] = shades[k]


def _paletted(canvas: np.ndarray, palette: list[int]) -> Image.Image:
    image = Image.fromarray(canvas)
    image.putpalette(palette)
    return image


def _write_gif(path: Path, images: Iterator[np.ndarray], palette: list[int]) -> None:
    frames = (_paletted(canvas, palette) for canvas in images)
    options = {"duration": 1000 // FRAMES_PER_SECOND, "loop": 0, "optimize": False}
    next(frames).save(path, "GIF", save_all=True, append_images=frames, **options)


def _write_mp4(path: Path, images: Iterator[np.ndarray], palette: list[int]) -> None:
    """ffmpeg is run from here, as imageio-ffmpeg's writer does not say when it failed."""
    with needs_extra("video", "Writing MP4"):
        from imageio_ffmpeg import get_ffmpeg_exe

    first = next(images)
    height, width = first.shape
    source = f"-f rawvideo -pix_fmt rgb24 -s {width}x{height} -r {FRAMES_PER_SECOND} -i -"
    encoding = "-vcodec libx264 -pix_fmt yuv420p -crf 20 -preset veryfast -f mp4"
    command = [get_ffmpeg_exe(), "-y", "-v", "error", *source.split(), *encoding.split()]
    command += ["-metadata", f"comment={MP4_COMMENT}", str(path)]
    # Python ignores SIGXFSZ. If ffmpeg does too, it names a limit on a file's size instead of dying of it.
    ffmpeg = subprocess.Popen(command, stdin=subprocess.PIPE, stderr=subprocess.PIPE, restore_signals=False)
    assert ffmpeg.stdin and ffmpeg.stderr
    with ffmpeg, ThreadPoolExecutor(1) as reader:
        try:
            errors = reader.submit(ffmpeg.stderr.read)
            with suppress(BrokenPipeError), ffmpeg.stdin as pipe:  # if ffmpeg has stopped, its errors say why
                for canvas in chain([first], images):
                    pipe.write(_paletted(canvas, palette).convert("RGB").tobytes())
            ffmpeg.wait()
        finally:
            ffmpeg.kill()
    complaint = errors.result().decode(errors="replace").strip()
    for number in NO_ROOM:  # ffmpeg may exit with 0 after these
        if os.strerror(number) in complaint:
            raise OSError(number, os.strerror(number))
    if ffmpeg.returncode:
        cause = complaint.partition("\n")[0] or f"exit status {ffmpeg.returncode}"
        raise InputError(f"ffmpeg could not write an MP4 in {path.parent}: {cause}; --format gif needs no ffmpeg")
