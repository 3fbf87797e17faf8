"""The families that models.yaml can name."""

from headway.models.families.goal import Goal
from headway.models.families.robometer import Robometer
from headway.models.families.roboreward import RoboReward
from headway.models.families.topreward import TopReward
from headway.models.family import Family

FAMILIES: dict[str, type[Family]] = {
    "robometer": Robometer,
    "goal": Goal,
    "topreward": TopReward,
    "roboreward": RoboReward,
}
