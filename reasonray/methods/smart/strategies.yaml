# SMART's built-in strategies. Each solves the same problems, easiest first.
- name: chain-of-thought
  pattern: '\A(?![\s\S]*```)'
  examples:
    - question: &ferry A ferry carries 46 people, and 18 get off. How many people stay on board?
      response: Those who get off are taken away, so 46 - 18 = 28. The answer is \boxed{28}.
    - question: &trays A baker fills 7 trays with 12 rolls each. How many rolls is that?
      response: The trays are equal, so 7 * 12 = 84. The answer is \boxed{84}.
    - question: &hikes Noor walks 9 km on Saturday, and 4 km more than that on Sunday. How far does she walk in all?
      response: On Sunday she walks 9 + 4 = 13 km. Both days make 9 + 13 = 22 km. The answer is \boxed{22}.
    - question: &tickets >-
        Five friends buy 5 tickets at $14 each and a $20 parking pass. They use a $15 voucher and share the rest
        equally. How many dollars does each pay?
      response: >-
        The tickets cost 5 * 14 = 70. With parking that is 70 + 20 = 90. The voucher leaves 90 - 15 = 75. Each pays
        75 / 5 = 15. The answer is \boxed{15}.

- name: least-to-most
  pattern: '\?'
  examples:
    - question: *ferry
      response: |
        How many are there at first? 46.
        How many stay after 18 get off? 46 - 18 = 28.
        The answer is \boxed{28}.
    - question: *trays
      response: |
        How many are on one tray? 12.
        How many are on 7 trays? 7 * 12 = 84.
        The answer is \boxed{84}.
    - question: *hikes
      response: |
        How far does she walk on Sunday? 9 + 4 = 13 km.
        How far does she walk on both days? 9 + 13 = 22 km.
        The answer is \boxed{22}.
    - question: *tickets
      response: |
        What do the tickets cost? 5 * 14 = 70.
        What is the total with parking? 70 + 20 = 90.
        What is left after the voucher? 90 - 15 = 75.
        What does each friend pay? 75 / 5 = 15.
        The answer is \boxed{15}.

- name: program-of-thought
  program: true
  examples:
    - question: *ferry
      response: |
        ```python
        people = 46
        off = 18
        print(people - off)
        ```
    - question: *trays
      response: |
        ```python
        trays = 7
        each = 12
        print(trays * each)
        ```
    - question: *hikes
      response: |
        ```python
        saturday = 9
        sunday = saturday + 4
        print(saturday + sunday)
        ```
    - question: *tickets
      response: |
        ```python
        tickets = 5 * 14
        due = tickets + 20 - 15
        print(due / 5)
        ```
