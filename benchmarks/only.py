"""A method that samples and never trains, so that a stage can be timed alone."""

from reasonray.methods.rest import attempt


class SampleOnly:
    roles = ("generator",)

    async def round(self, r):
        await r.explore("attempt", attempt)
