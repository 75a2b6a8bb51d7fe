"""Serves system images and snapshots."""

from tenantry.sandbox.sites.hetzner.api import common
from tenantry.sandbox.sites.hetzner.api.routing import Body, Call, Json, Labels, route
from tenantry.sandbox.sites.hetzner.model.errors import ApiError
from tenantry.sandbox.sites.hetzner.model.resources import Image


class UpdateImage(Body):
    description: str | None = None
    labels: Labels | None = None


def view(call: Call, image: Image) -> Json:
    flavor, _, version = image.name.partition("-")
    return common.basics(image) | {
        "name": image.name or None,
        "type": image.type,
        "status": image.status,
        "description": image.description,
        "architecture": image.architecture,
        "disk_size": image.disk,
        "image_size": None if image.name else 0.2,
        "os_flavor": flavor or "unknown",
        "os_version": version or None,
        "rapid_deploy": bool(image.name),
        "protection": {"delete": image.is_protected},
        **dict.fromkeys(("bound_to", "created_from", "deleted", "deprecated", "deprecation")),
    }


common.serve_reads(Image, view, "type", "status", "architecture", "bound_to", "include_deprecated")
common.serve_actions(Image)


def _snapshot(image: Image) -> Image:
    if image.type != "snapshot":
        raise ApiError("forbidden", "a system image cannot be changed")
    return image


@route("PUT", "/images/{id}")
def update_image(call: Call, body: UpdateImage) -> Json:
    image = _snapshot(call.unlocked(Image))
    common.update(call, image, None, body.labels)
    if body.description is not None:
        image.description = body.description
    return {"image": view(call, image)}


@route("POST", "/images/{id}/actions/change_protection")
def change_protection(call: Call, body: common.Protection) -> Json:
    return common.protect(call, _snapshot(call.unlocked(Image)), body.delete)


@route("DELETE", "/images/{id}")
def delete_image(call: Call) -> None:
    call.project.remove(_snapshot(call.deletable(Image)))
