import uuid

import pytest
from playwright.sync_api import expect

from tests.support.browser import Visit, chromium, find_chromium
from tests.support.canvas import NOTE_DRAWING, Canvas
from tests.support.deployment import Api, Deployment
from tests.support.service_fixtures import require

expect.set_options(timeout=60_000)


@pytest.fixture(scope="module")
def browser():
    """Not for the whole session: Playwright keeps an event loop running, which other tests would trip on."""
    require(find_chromium(), "Chromium")
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="package")
def service(tmp_path_factory):
    require(find_chromium(), "Chromium")
    with Deployment(tmp_path_factory.mktemp("dashboard")) as deployment:
        deployment.token()
        deployment.url = deployment.serve(workers=2).url
        yield deployment


@pytest.fixture
def project():
    return uuid.uuid4().hex


@pytest.fixture
def api(service, project):
    with Api(service.url, service.token(project)) as api:
        yield api


@pytest.fixture
def visit(browser, service):
    """Not yet signed in. The test fails on a console error, or on a request that leaves the service."""
    visit = Visit(browser, service.url)
    visit.context.add_init_script(NOTE_DRAWING)
    yield visit
    visit.context.close()
    assert visit.faults == []


@pytest.fixture
def page(visit, api):
    """Signed in to the project of `api`, which starts empty."""
    assert visit.context.request.post("/v1/session", headers={"Authorization": f"Bearer {api.token}"}).ok
    return visit.page


@pytest.fixture
def canvas(page):
    return Canvas(page)


@pytest.fixture
def panel(page):
    return page.get_by_role("complementary", name="Selection")
