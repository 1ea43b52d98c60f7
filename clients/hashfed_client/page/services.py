"""What the routes work with."""

from typing import Annotated

from fastapi import Depends, Request

from hashfed.errors import HashfedError
from hashfed.web.refusals import RequestError
from hashfed_client.client import Client
from hashfed_client.folder import OwnerFolder
from hashfed_client.labelling.overview import OverviewKeeper
from hashfed_client.link.broker import BrokerLink
from hashfed_client.link.publishing import publish
from hashfed_client.page.api.errors import explained
from hashfed_client.page.known_fields import KnownFields
from hashfed_client.page.retraining import Retraining
from hashfed_client.store.collection import Collection
from hashfed_client.store.ledger import Ledger
from hashfed_client.training.models import OwnerModels, keep_models


class Services:
    def __init__(self, folder: OwnerFolder, link: BrokerLink) -> None:
        self.folder, self.link = folder, link
        keep_models(folder)
        self.client = Client(folder, link)
        self.collection, self.ledger = Collection(folder), Ledger(folder)
        self.models = OwnerModels(folder, self.collection)
        self.overview = OverviewKeeper(folder, self.collection, self.models).current
        self.fields_seen = KnownFields()
        self.retraining = Retraining(folder, self.collection, self.deliver)

    def deliver(self) -> list[str]:
        """Publish what has been stored. A failure undoes nothing, so it is only a notice."""
        try:
            publish(self.folder, self.collection, self.link)
        except HashfedError as error:
            cause = explained(self.folder, error).problem.error
            return [f"The change is stored here, but searches do not see it yet. {cause}"]
        return []

    def close(self) -> None:
        self.retraining.close()
        self.client.close()


def _services(request: Request) -> Services:
    services: Services = request.app.state.services
    return services


def may_write(request: Request) -> bool:
    return bool(getattr(request.state, "may_write", False))


def _services_for_writing(request: Request) -> Services:
    if not may_write(request):
        fix = "Ask whoever runs this page for one that may write."
        raise RequestError(403, "read_only", "This token may only read.", fix)
    # Another site cannot make a browser send this type, even where a proxy adds the token to every request.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        fix = "Set Content-Type to application/json."
        raise RequestError(415, "not_json", "A change must be sent as JSON.", fix)
    return _services(request)


Reader = Annotated[Services, Depends(_services)]
Writer = Annotated[Services, Depends(_services_for_writing)]
