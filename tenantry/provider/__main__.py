import sys

from tenantry.provider.server import serve

serve(engine_address=sys.argv[-1])
