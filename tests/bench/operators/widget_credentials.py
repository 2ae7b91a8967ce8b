"""An operator that keeps a credential for each Widget, which is due for rotation in a month."""

from datetime import timedelta

from ctrlfwk import Context, CredentialBuilder, Reconciler
from ctrlfwk.kinds import Secret
from samples.widget import Widget


class WithCredential(Reconciler[Widget]):
    owns = (Secret,)

    def get_resources(self, ctx: Context[Widget, None]):
        return [CredentialBuilder(ctx).with_name(f"{ctx.object.name}-login").with_rotation(timedelta(days=30)).build()]
