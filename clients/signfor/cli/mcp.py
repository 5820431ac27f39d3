"""mcp."""

from argparse import Namespace


def run_mcp(args: Namespace) -> int:
    # Here, so that --help does not wait a second for the SDK.
    import asyncio

    from signfor.mcp_server import serve

    asyncio.run(serve(args.acting_as))
    return 0
