"""The two-sided search for the best closed-loop policy. It refines two bounds only where the start's mass goes.

It keeps some beliefs, called points. On the upper side each point is a node of one policy graph, with its cost vector.
On the lower side each of a point's successors is replaced by a mixture of points, which gives away some information
and so can only lower the cost. That makes a finite MDP over the points, whose optimum is a lower bound.

A round sends the start's mass forwards along the actions that look the best from below, improving the mixtures and
adding a point wherever mixing loses much. It then backs both bounds up. Neither the graph nor the mixtures depend on
the costs, so under new costs one backward pass makes both bounds true again.
"""
