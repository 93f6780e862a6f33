"""The node and edge types of the next-item and next-place graphs. Their samplers document the attributes."""

USER, ITEM, EVENT, QUERY, TARGET, NEGATIVE = "user", "item", "event", "query", "target", "negative"
ITEM_TO_EVENT = (ITEM, "is", EVENT)
USER_TO_EVENT = (USER, "performs", EVENT)
EVENT_EDGES = (EVENT, "precedes", EVENT)
EVENT_TO_QUERY = (EVENT, "informs", QUERY)
ITEM_TO_QUERY = (ITEM, "precedes", QUERY)
ITEM_TO_TARGET = (ITEM, "is", TARGET)
ITEM_TO_NEGATIVE = (ITEM, "is", NEGATIVE)

BASKET, HISTORY, VISIT = "basket", "history", "visit"
ITEM_TO_BASKET = (ITEM, "in", BASKET)
BASKET_TO_EVENT = (BASKET, "is", EVENT)
QUERY_TO_TARGET = (QUERY, "predicts", TARGET)
HISTORY_TO_VISIT = (HISTORY, "supports", VISIT)
ITEM_TO_VISIT = (ITEM, "is", VISIT)
VISIT_TO_QUERY = (VISIT, "describes", QUERY)

PLACE, CHECKIN, CANDIDATE, VISITED = "place", "checkin", "candidate", "visited"
PLACE_TO_CHECKIN = (PLACE, "is", CHECKIN)
CHECKIN_EDGES = (CHECKIN, "informs", CHECKIN)
VISIT_TO_USER = (VISIT, "describes", USER)
VISITED_TO_VISIT = (VISITED, "is", VISIT)
VISIT_TO_CANDIDATE = (VISIT, "scores", CANDIDATE)
CANDIDATE_TO_TARGET = (CANDIDATE, "is", TARGET)
