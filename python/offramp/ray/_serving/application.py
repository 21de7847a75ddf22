"""The deployments of Ray Serve."""

from collections.abc import Callable, Mapping
from typing import Any

from ray import serve
from ray.serve.config import RequestRouterConfig
from starlette.requests import Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from offramp.ray._serving.gateway import Gateway
from offramp.ray._serving.loopback import keep_replica_on_loopback
from offramp.ray._serving.plan import Plan
from offramp.ray._serving.replicas import Replica, Router, ServePool

# The gateway bounds the calls, and refuses at once where Serve would make them wait.
_NO_LIMIT = 100_000
_GENERATIONS_A_REPLICA = 32
# Serve's proxy logs each request already.
_QUIET = {"enable_access_log": False, "log_level": "WARNING"}


def replicas(
    plan: Plan,
    load: Callable[[], Any],
    fewest: int,
    actor_options: Mapping[str, Any],
    gateway: str | None = None,
) -> serve.Application:
    scaling: dict[str, Any] = {"num_replicas": plan.replicas}
    if fewest < plan.replicas:
        limits = {"min_replicas": fewest, "max_replicas": plan.replicas}
        # A program's call is a whole batch.
        target = 1 if plan.signature else _GENERATIONS_A_REPLICA
        scaling = {"autoscaling_config": limits | {"target_ongoing_requests": target}}
    declare = serve.deployment(
        name=plan.settings.name,
        max_ongoing_requests=_NO_LIMIT,
        ray_actor_options=dict(actor_options),
        request_router_config=RequestRouterConfig(request_router_class=Router),
        # It is also how soon Serve replaces a replica that died.
        health_check_period_s=1,
        max_constructor_retry_count=3,
        logging_config=_QUIET,
        **scaling,
    )
    return declare(Replica).bind(plan, load, gateway)


def behind_gateway(
    application: serve.Application, plan: Plan, actor_options: Mapping[str, Any]
) -> serve.Application:
    """For Serve's own HTTP proxies. The command runs its gateway itself, and needs none."""
    declare = serve.deployment(
        name=f"{plan.settings.name}-gateway",
        max_ongoing_requests=_NO_LIMIT,
        logging_config=_QUIET,
        ray_actor_options={"num_cpus": 0, "runtime_env": actor_options.get("runtime_env", {})},
    )
    return declare(_Ingress).bind(application, plan)


class _Ingress:
    def __init__(self, handle: serve.handle.DeploymentHandle, plan: Plan) -> None:
        keep_replica_on_loopback()
        self._gateway = Gateway(ServePool(handle), plan)

    async def __call__(self, _: Request) -> Response:
        return _Delegation(self._gateway)


class _Delegation(Response):
    """Serve runs a response as an ASGI application, so this one gets the request unread."""

    def __init__(self, gateway: Gateway) -> None:
        super().__init__()
        self._gateway = gateway

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await self._gateway(scope, receive, send)
