"""The console's routes. Each page's data is also JSON under /api."""

from typing import Annotated, Any, Literal, TypeVar

import orjson
from flask import Flask, Response, abort, redirect, request
from flask.typing import ResponseReturnValue
from pydantic import AfterValidator, BaseModel, Field
from werkzeug.exceptions import HTTPException

from floodmark.console import views
from floodmark.console.guard import COOKIE, HEADERS, Guard, is_cross_site
from floodmark.console.render import render
from sinks import describe
from sinks.operator import Operator
from sinks.store import Store, queries
from wire.errors import FloodmarkError, InputError
from wire.events import Direction
from wire.settings import validated

Query = TypeVar("Query", bound=BaseModel)
_PUBLIC = {"static", "sign_in"}


class _FleetQuery(BaseModel):
    state: Literal["under attack", "silent", "learning", "quiet"] | None = None
    name: str | None = None


class _SiteQuery(BaseModel):
    name: str
    live: bool | None = None


class _IncidentsQuery(BaseModel):
    site: str | None = None
    host: Annotated[str, AfterValidator(str.strip)] | None = None
    vector: Annotated[str, AfterValidator(lambda name: name.lower().replace("-", "").replace(" ", "_"))] | None = None
    direction: Direction | None = None
    live: bool | None = None
    state: queries.State | None = None
    since: str | None = None
    before: str | None = None
    limit: Annotated[int, Field(ge=1, le=1000)] = views.PAGE_ROWS


def create_app(store: Store, operator: Operator, guard: Guard) -> Flask:
    app = Flask("floodmark.console")
    _protect(app, guard)

    @app.get("/")
    @app.get("/api/sites")
    def fleet() -> ResponseReturnValue:
        return _answer("fleet.html", views.fleet(store, **vars(_query(_FleetQuery))))

    @app.get("/site")  # the name is no part of the path, where a site called .. could not be reached
    @app.get("/api/site")
    def site() -> ResponseReturnValue:
        return _answer("site.html", views.site(store, **vars(_query(_SiteQuery))))

    @app.get("/incidents")
    @app.get("/api/incidents")
    def incidents() -> ResponseReturnValue:
        query = _query(_IncidentsQuery)
        search = queries.Search(**query.model_dump(exclude={"limit"}))
        return _answer("incidents.html", views.incidents(store, search, query.limit))

    @app.get("/incidents/<incident_id>")
    @app.get("/api/incidents/<incident_id>")
    def incident(incident_id: str, notice: str | None = None) -> ResponseReturnValue:
        view = views.incident(store, queries.find_incident(store, incident_id))
        return _answer("incident.html", view, notice=notice)

    @app.post("/incidents/<incident_id>")
    def review_on_page(incident_id: str) -> ResponseReturnValue:
        return incident(incident_id, review(incident_id, request.form["action"])["message"])

    @app.post("/api/incidents/<incident_id>/<action>")
    def review(incident_id: str, action: str) -> dict[str, str]:
        actions = {"acknowledge": operator.acknowledge, "benign": operator.benign}
        return {"message": (actions.get(action) or abort(404))(incident_id)}

    @app.get("/healthz")
    def health() -> str:
        return "200 OK\n"

    app.register_error_handler(HTTPException, lambda error: _problem(error.code, error.description))
    app.register_error_handler(queries.NotFound, lambda error: _problem(404, str(error)))
    app.register_error_handler(InputError, lambda error: _problem(400, str(error)))
    app.register_error_handler(FloodmarkError, lambda error: _problem(503, str(error)))
    return app


def _protect(app: Flask, guard: Guard) -> None:
    @app.before_request
    def check() -> ResponseReturnValue | None:
        if request.endpoint == "health":
            return None
        if not guard.knows_host(request):
            abort(403, "This console does not answer to that host name. Start it with --allow-host NAME.")
        if request.method not in ("GET", "HEAD") and is_cross_site(request):
            abort(403, "Another site may not change anything here.")
        if "\0" in "".join([request.path, *request.args.values()]):
            abort(400, "No name holds a NUL character.")
        if request.endpoint in _PUBLIC or guard.admits(request):
            return None
        if _wants_json():
            abort(401, "Send the console's token as `Authorization: Bearer TOKEN`.")
        return render("sign_in.html", wrong=False), 401

    @app.post("/sign-in")
    def sign_in() -> ResponseReturnValue:
        if not guard.is_token(request.form.get("token", "").strip()):
            return render("sign_in.html", wrong=True), 401
        response = redirect("/", 303)
        secure = request.headers.get("Origin", "").startswith("https:")  # as the browser sees it, behind a proxy
        response.set_cookie(COOKIE, guard.session(), httponly=True, samesite="Strict", secure=secure)
        return response

    @app.after_request
    def add_headers(response: Response) -> Response:
        response.headers.update(HEADERS)
        return response


def _wants_json() -> bool:
    return request.path.startswith("/api/")


def _query(model: type[Query]) -> Query:
    return validated(model, "query", {name: value for name, value in request.args.items() if value})


def _answer(template: str, view: dict[str, Any], **extra: Any) -> ResponseReturnValue:
    if not _wants_json():
        return render(template, **view, **extra, query=request.args.to_dict())
    body = orjson.dumps(view, default=_plain, option=orjson.OPT_PASSTHROUGH_DATACLASS)
    return Response(body, mimetype="application/json")


def _plain(value: object) -> dict[str, Any]:
    if isinstance(value, queries.Stored):
        return describe.document(value.incident) | {"review": value.review}
    return vars(value)


def _problem(status: int, message: str) -> ResponseReturnValue:
    return {"error": message} if _wants_json() else render("problem.html", status=status, message=message), status
