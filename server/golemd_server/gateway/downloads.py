"""Fetches a file from a platform's own host."""

from collections.abc import Mapping

import aiohttp

from golemd_server.gateway.channel import ChannelError, TooLargeError

_TIMEOUT = aiohttp.ClientTimeout(total=300, sock_connect=15, sock_read=30)


async def fetch(url: str, limit: int, headers: Mapping[str, str] = {}) -> bytes:
    """The URL or the headers hold a token. So no redirect is followed, and no error quotes them."""
    try:
        async with (
            aiohttp.ClientSession(timeout=_TIMEOUT, trust_env=True) as session,
            session.get(url, headers=headers, allow_redirects=False) as response,
        ):
            if response.status != 200:
                raise ChannelError(
                    f"a download was answered with HTTP {response.status}",
                    retry_after=retry_after(response.status, response.headers),
                )
            if (response.content_length or 0) > limit:
                raise TooLargeError(limit)
            data = bytearray()
            async for piece in response.content.iter_any():
                data += piece
                if len(data) > limit:
                    raise TooLargeError(limit)
            return bytes(data)
    except (aiohttp.ClientError, TimeoutError) as error:
        raise ChannelError(f"a download failed ({type(error).__name__})", retry_after=0) from None


def retry_after(status: int, headers: Mapping[str, str]) -> float | None:
    """The seconds that an HTTP answer asks for, or None if asking again is of no use."""
    if status != 429 and status < 500:
        return None
    seconds = headers.get("Retry-After", "")
    return float(seconds) if seconds.isdecimal() else 0
