"""A browser's credential: its token in an HttpOnly cookie, and proof that a request came from our own page."""

import hmac

from fastapi import HTTPException, Request, Response

from ..prefix import prefix_of

COOKIE = "tilegate_token"
CSRF_HEADER = "X-CSRF-Token"
LIFETIME_SECONDS = 30 * 86400
SAFE_METHODS = ("GET", "HEAD")


def remembered(request: Request) -> str | None:
    """Read the cookie, with no check of where the request came from."""
    return request.cookies.get(_name(request))


def csrf_token(request: Request) -> str:
    """Derive a CSRF token from the cookie. Every API process agrees on it, and a page need not hold the secret."""
    secret = remembered(request)
    return hmac.new(secret.encode(errors="replace"), b"csrf", "sha256").hexdigest() if secret else ""


def is_proof(request: Request, proof: str) -> bool:
    return hmac.compare_digest(proof.encode(errors="replace"), csrf_token(request).encode())


def require_proof(request: Request, proof: str) -> None:
    if not is_proof(request, proof):
        raise HTTPException(403, "The request lacks this sign-in's CSRF token. Reload the page, and try again.")


def secret_in_cookie(request: Request) -> str | None:
    """Read the token from the cookie.

    A browser sends the cookie with any page's request, so by itself it allows only reading.
    """
    secret = remembered(request)
    if secret and request.method not in SAFE_METHODS:
        require_proof(request, request.headers.get(CSRF_HEADER, ""))
    return secret


def remember(request: Request, response: Response, secret: str) -> None:
    # Lax, so that a link from CI opens signed in.
    secure = request.url.scheme == "https" or request.headers.get("origin", "").startswith("https:")
    name, path = _name(request), _path(request)
    response.set_cookie(name, secret, LIFETIME_SECONDS, path=path, secure=secure, httponly=True, samesite="lax")


def forget(request: Request, response: Response) -> None:
    response.delete_cookie(_name(request), _path(request), httponly=True, samesite="lax")


def _name(request: Request) -> str:
    """Name the cookie after the prefix, since a browser would also send that of a service at a shorter path."""
    return COOKIE + prefix_of(request).replace("/", "_")


def _path(request: Request) -> str:
    return prefix_of(request) or "/"
