import sys

from provider.server import serve

serve(engine_address=sys.argv[-1])
