"""The protocol of the authors' own server (github.com/robometer/robometer), so that its clients work unchanged."""

from fastapi import APIRouter

from headway.server.authors import describe, evaluate

router = APIRouter(tags=["The authors' protocol"])
router.include_router(evaluate.router)
router.include_router(describe.router)
