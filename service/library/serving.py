"""The service from Python: an app for a server of the user's, or our own server on a thread."""

import threading
import time
import weakref
from typing import Any, Self

from fastapi import FastAPI

from letterpress.service.app import Service
from letterpress.service.errors import Failure, InvalidRequest
from letterpress.service.library.calls import Session, fields_of
from letterpress.service.server import Server, bind
from letterpress.service.settings import AppSettings, ModelSettings, ServerSettings
from letterpress.service.validation import validate


def app_for(models: list[str | Session], keywords: dict[str, Any]) -> FastAPI:
    """A mounted app gets no lifespan event, so the models are loaded here, and freed when the app is dropped."""
    sessions = [each for each in models if isinstance(each, Session)]
    given = [each.model() if isinstance(each, Session) else each for each in models]
    service = Service(given, _settings(AppSettings, keywords, sessions))
    service.app.state.sessions = sessions  # their threads must live as long as the app
    weakref.finalize(service.app, service.registry.close)
    return service.app


class BackgroundServer:
    """A running service, at `url`. It goes on until `stop`, the end of its `with` block, or the end of the process."""

    def __init__(self, session: Session, keywords: dict[str, Any]) -> None:
        settings = _settings(ServerSettings, {"log_level": "warning"} | keywords, [session])
        self._session, self._service = session, Service([session.model()], settings)
        try:
            self._server = Server(self._service, settings, bind(settings.host, settings.port))
        except BaseException:
            self._service.registry.close()
            raise
        self.url, self.port = self._server.url, self._server.port
        self._thread = threading.Thread(target=self._run, name="server", daemon=True)
        self._thread.start()
        while not self._server.started:
            if not self._thread.is_alive():
                raise Failure("the server did not start; the error above has the cause")
            time.sleep(0.005)

    def stop(self) -> None:
        """Let requests in progress finish, and close the port. The model stays loaded."""
        self._server.should_exit = True
        self._thread.join()

    def _run(self) -> None:
        try:
            self._server.run()
        finally:
            self._service.registry.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()

    def __repr__(self) -> str:
        return f"<Letterpress {'at ' + self.url if self._thread.is_alive() else 'server, stopped'}>"


def _settings[Checked: AppSettings](kind: type[Checked], keywords: dict[str, Any], sessions: list[Session]) -> Checked:
    """A loaded model keeps the settings that it was loaded with."""
    if sessions:
        if too_late := sorted(keywords.keys() & ModelSettings.model_fields.keys()):
            raise InvalidRequest(f"{too_late[0]} cannot change once a model is loaded; give it to letterpress.load")
        keywords = keywords | sessions[0].model().settings.model_dump(exclude_unset=True)
    return validate(kind, fields_of((), keywords, ""), from_text=True)
