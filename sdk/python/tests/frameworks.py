"""One app in each framework, behind the middleware. The argument chooses which to serve.

POST /charges/ calls the provider. The order "raise" then raises, and so leaves a dead letter.
"""

import asyncio
import json
import os
import sys
from typing import Any

import provider
from idem import Handler, Idem, NoEffect, Question, Request, Response, asgi, wsgi

idem = Idem(os.environ["IDEM_URL"], os.environ["IDEM_ANY_TOKEN"], ttl=float(os.environ["IDEM_TTL"]))
PORT = int(os.environ["PORT"])


def account_of(request: Request) -> str | None:
    return {"Bearer alice": "acct_1", "Bearer bob": "acct_2"}.get(request.headers.get("authorization", ""))


def charge(id: str, order: str) -> dict[str, str]:
    made = provider.call("charge", id, order)
    if order == "raise":
        raise RuntimeError("it failed after the charge")
    return {"id": made}


def find(question: Question) -> Response | NoEffect:
    found = provider.find("charge", question.id)
    return found if isinstance(found, NoEffect) else Response.json({"id": found}, 201)


handler = Handler(os.environ["IDEM_RECONCILE_SECRET"], {"POST /charges/": find})
settings: dict[str, Any] = {"idem": idem, "tenant": account_of, "skip": lambda request: request.path == "/idem"}


def serve_flask() -> None:
    from flask import Flask, request

    app = Flask(__name__)
    app.wsgi_app = wsgi.Middleware(app.wsgi_app, **settings)
    app.post("/charges/", endpoint="charge")(lambda: (charge(request.headers["Idempotency-Id"], request.json["order"]), 201))
    app.post("/idem", endpoint="idem")(lambda: handler(request.headers, request.data))
    app.run("127.0.0.1", PORT)


def serve_fastapi() -> None:
    import fastapi
    import uvicorn

    app = fastapi.FastAPI()
    app.add_middleware(asgi.Middleware, **settings)

    @app.post("/charges/", status_code=201)
    def create(order: str = fastapi.Body(embed=True), idempotency_id: str = fastapi.Header()) -> dict[str, str]:
        return charge(idempotency_id, order)

    @app.post("/idem")
    async def answer(request: fastapi.Request) -> fastapi.Response:
        return fastapi.Response(*await asyncio.to_thread(handler, request.headers, await request.body()))

    uvicorn.run(app, host="127.0.0.1", port=PORT, lifespan="on")


urlpatterns: list[Any] = []


def configure_django() -> None:
    from django.conf import settings
    from django.http import HttpRequest, HttpResponse, JsonResponse
    from django.urls import path

    def create(request: HttpRequest) -> HttpResponse:
        return JsonResponse(charge(request.headers["Idempotency-Id"], json.loads(request.body)["order"]), status=201)

    def answer(request: HttpRequest) -> HttpResponse:
        body, status, headers = handler(request.headers, request.body)
        return HttpResponse(body, status=status, headers=headers)

    settings.configure(ROOT_URLCONF=__name__, SECRET_KEY="x", ALLOWED_HOSTS=["*"], MIDDLEWARE=["django.middleware.common.CommonMiddleware"])
    urlpatterns.extend([path("charges/", create), path("idem", answer)])


def serve_django() -> None:
    from django.core.servers.basehttp import run
    from django.core.wsgi import get_wsgi_application

    configure_django()
    run("127.0.0.1", PORT, wsgi.Middleware(get_wsgi_application(), **settings), threading=True)


def serve_django_asgi() -> None:
    import uvicorn
    from django.core.asgi import get_asgi_application

    configure_django()
    uvicorn.run(asgi.Middleware(get_asgi_application(), **settings), host="127.0.0.1", port=PORT)


if __name__ == "__main__":
    globals()[f"serve_{sys.argv[1]}"]()
