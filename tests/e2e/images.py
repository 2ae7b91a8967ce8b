"""The images that the end-to-end tests run. No cluster pulls them: each is handed over as an archive."""

import platformdirs

from tests.support.images import BASE_IMAGE, add_base_image, buildah_flags, run
from tests.support.kubectl import ROOT
from tests.support.released import COMMITS, released_source

SAMPLES = "localhost/ctrlfwk-samples:e2e"
RELEASED = {f"localhost/ctrlfwk-samples:{version}": version for version in COMMITS}
APP = "localhost/ctrlfwk-app:1"
REDIS, REDIS_NEXT, REDIS_BROKEN = (f"localhost/ctrlfwk-redis:{tag}" for tag in ("1", "2", "broken"))
PAUSE = "localhost/ctrlfwk-pause:1"


def build_all(engine, folder):
    """With Docker or Podman, or else with Buildah. Gives the archives. Layers are kept, so a second run is quick."""
    builder = Engine(engine) if engine else Buildah()
    here = ROOT / "tests/e2e"
    sources = {image: released_source(version) for image, version in RELEASED.items()}
    builds = [
        (SAMPLES, ROOT / "samples/Dockerfile", ROOT),
        *((image, source / "samples/Dockerfile", source) for image, source in sources.items()),
        (APP, here / "app/Dockerfile", here / "app", "--target=app"),
        (REDIS, here / "app/Dockerfile", here / "app", "--target=redis"),
        (REDIS_NEXT, here / "app/Dockerfile", here / "app", "--target=redis-next"),
        (REDIS_BROKEN, here / "app/Dockerfile", here / "app", "--target=redis-broken"),
        *([] if engine else [(PAUSE, here / "app/Dockerfile", here / "app", "--target=pause")]),
    ]
    archives = []
    for image, dockerfile, context, *flags in builds:
        print(f"Building {image}...")
        run(*builder.build, f"--file={dockerfile}", f"--tag={image}", *flags, context)
        archives.append(folder / f"image-{len(archives)}.tar")
        builder.save(image, archives[-1])
    return archives


class Engine:
    def __init__(self, name):
        self._name = name
        self.build = (name, "build")

    def save(self, image, archive):
        run(self._name, "save", f"--output={archive}", image)


class Buildah:
    """Its storage lies in the user's cache folder, apart from the machine's own images."""

    def __init__(self):
        storage = platformdirs.user_cache_path("ctrlfwk") / "images"
        self._command = ("buildah", "--storage-driver=overlay", f"--root={storage}/root", f"--runroot={storage}/run")
        if BASE_IMAGE not in run(*self._command, "images", "--format={{.Name}}").split():
            print("Making a base image. This happens once.")
            add_base_image(self._command)
        self.build = (*self._command, "build", "--layers", f"--build-arg=BASE_IMAGE={BASE_IMAGE}", *buildah_flags())

    def save(self, image, archive):
        run(*self._command, "push", image, f"docker-archive:{archive}:{image}")
