"""The files of the rollout command: locked, kept across an interruption, published, and then rendered."""

import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

from gns_kan.model.opening import OpenModel
from gns_kan.pictures.earlier import files_of_dataset, files_of_scene
from gns_kan.pictures.rendering import render_file
from gns_kan.pictures.settings import ENDINGS, Render
from gns_kan.rollout.domain_decomposition import split_among
from gns_kan.rollout.resume_cache import ResumeCache
from gns_kan.rollout.settings import Output
from gns_kan.rollout.steps import Step
from gns_kan.runtime.files import remove_partials
from gns_kan.runtime.ranks import Ranks
from gns_kan.runtime.results import Results, open_results
from gns_kan.runtime.settings import build
from gns_kan.runtime.signals import Stopped

log = logging.getLogger(__name__)


class RolloutOutput:
    """The rollout files `paths`, which have the common `name`. Rank 0 keeps its lock on them until `held` is closed."""

    results: Results

    def __init__(
        self,
        output: Output,
        name: str,
        paths: list[Path],
        held: ExitStack,
        is_scene: bool,
        companions: Sequence[Path] = (),
    ) -> None:
        """`companions` are further files, in folders beside the rollouts."""
        self.output = output
        self.name = Path(name).name
        self.paths = paths
        self.held = held
        self.is_scene = is_scene
        self.folder = paths[0].parent
        self.file_names = [path.name for path in paths]
        self.file_names += sorted({f"{path.parent.name}/" for path in companions})
        self.file_names += [path.stem + ENDINGS[kind] for path in paths for kind in output.renderings]

    @contextmanager
    def writing(self, model: OpenModel, precision: str) -> Iterator[Callable[[], Step]]:
        """Write the `staged` files in this block, and they are published at its end.

        It yields a function that makes a step for one rollout. That step keeps its frames, so that the same command
        goes on from them after an interruption.
        """
        cache = ResumeCache(self.folder / f"{self.name}.unfinished", model.simulator, precision)
        scene_ranks = model.ranks if self.output.split_scene else Ranks()
        self.results = model.ranks.on_leader(lambda: self._lock(cache))
        try:
            yield lambda: cache.wrap(split_among(model.simulator, scene_ranks), scene_ranks)
        except (KeyboardInterrupt, Stopped):
            log.info("The frames so far are kept in %s; the same command goes on from them", cache.folder)
            raise
        model.ranks.on_leader(self._publish)
        if scene_ranks.leader:
            cache.discard()

    def staged(self, path: Path) -> Path:
        """Where to write one of the `paths` or the companions."""
        return self.results.staging / path.relative_to(self.folder)

    def render(self) -> None:
        """On rank 0, after `writing`. The rollouts are published by now, so a failure here does not lose them."""
        for kind in self.output.renderings:
            job = build(Render, {"rollouts": self.paths, "format": kind})
            for path in self.paths:
                name = path.stem + ENDINGS[kind]
                render_file(path, self.results.staging / name, job)
                replace(self.results, names=[name]).publish()
                log.info("Rendered %s", self.folder / name)

    def _lock(self, cache: ResumeCache) -> Results:
        opened = open_results(self.folder, self.file_names, self.output.overwrite, lock_name=self.name)
        results = self.held.enter_context(opened)
        remove_partials(cache.folder, self.file_names)
        return results

    def _publish(self) -> None:
        if not self.output.overwrite:
            earlier = []
        elif self.is_scene:
            earlier = files_of_scene(self.folder, self.name, self.file_names)
        else:
            earlier = files_of_dataset(self.folder, self.name)
        # A link that a rendering will be written through has to stay.
        self.results.publish([file for file in earlier if not (file.is_symlink() and file.name in self.file_names)])
