"""/docs, whose scripts come from the service itself."""

import pytest
from playwright.sync_api import expect

from tests.harness import serving

pytestmark = pytest.mark.browser


def execute(operation, model=""):
    """Gives the status and the body that the page shows."""
    operation.locator(".opblock-summary-control").click()
    operation.get_by_role("button", name="Try it out").click()
    for field in operation.locator("tr:has(.required) input").all():
        field.fill(model)  # the one parameter in a path
    operation.get_by_role("button", name="Execute").click()
    reply = operation.locator(".live-responses-table .response")
    outcome = reply.locator(".response-col_status").inner_text(), reply.locator("pre").first.inner_text()
    operation.locator(".opblock-summary-control").click()
    return outcome


@pytest.mark.parametrize("served", ["client", "names"])
def test_execute_works_on_every_example(page, request, served):
    client = request.getfixturevalue(served)
    page.goto(f"{client.url}/docs")
    operations = page.locator(".opblock")
    expect(operations).to_have_count(sum(map(len, client.get("/openapi.json").json()["paths"].values())))
    model = client.get("/model").json()["name"]
    outcomes = {each.get_attribute("id"): execute(each, model) for each in operations.all()}
    assert {name: body for name, (status, body) in outcomes.items() if status != "200"} == {}


def test_it_loads_without_a_key_and_sends_one(page, odd_folder):
    with serving(odd_folder, api_key="right") as client:
        page.goto(f"{client.url}/docs")
        page.get_by_role("button", name="Authorize", exact=True).click()
        page.locator(".modal-ux input").fill("right")
        page.locator(".modal-ux .authorize").click()
        page.locator(".modal-ux .btn-done").click()
        assert execute(page.locator(".opblock", has=page.locator("[data-path='/model']")))[0] == "200"
