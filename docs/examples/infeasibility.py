"""An infeasibility traced to its cause: no single cost of a mammogram makes biennial screening exactly the best."""

import pomdp_inverse as pi

pomdp = pi.load("breast_cancer").window(ages=(50, 54))
program = pi.InverseProgram(pomdp, "uspstf-2009", unknown=["mammogram"])

result = program.solve()
print(result)
for member in result.conflict:  # one rival wins when mammograms are cheap, and another when they are dear
    print(f"  {member.kind}: {member.description}")
for repair in result.repairs:
    print(f"  {repair.description}")

result = program.solve("min-regret")
print(result)
print(result.ranges)
