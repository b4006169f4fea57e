import fcntl
import shutil

import pytest

from tests.clients.languages.projects import LANGUAGES


@pytest.fixture(scope="session")
def installed(tmp_path_factory, worker_id):
    """Gives a language's fresh project. The first of pytest's processes to ask installs it."""
    base = tmp_path_factory.getbasetemp()
    shared = base if worker_id == "master" else base.parent

    def get(language):
        project = LANGUAGES[language](shared / language)
        with (shared / f"{language}.lock").open("w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (project.dir / "installed").exists():
                shutil.rmtree(project.dir, ignore_errors=True)
                project.install()
                (project.dir / "installed").touch()
        return project

    return get


@pytest.fixture(params=LANGUAGES)
def project(request, installed):
    return installed(request.param)


@pytest.fixture(params=["typescript", "go"])
def resuming(request, installed):
    """The project of each language that has a resuming chat, tools and an example worker."""
    return installed(request.param)
