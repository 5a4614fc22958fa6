//! The rule language and the engine, driven through the hooks as a model drives them.

use ferrule_protocol::control::Hit;

use super::*;

fn parse(text: &str) -> Result<Rule, RuleError> {
    Rule::parse(text, |name| (name == "remote_error_rnr").then_some(10))
}

fn hooks(seed: u64, rules: &[&str]) -> Hooks {
    let faults = Faults::new(seed);
    for rule in rules {
        faults.add(rule).unwrap();
    }
    faults.device("hfi1_0")
}

/// Which of `count` packets, numbered from 1, are dropped on receive.
fn drops(hooks: &Hooks, qpn: u32, count: u32) -> Vec<u32> {
    (1..=count).filter(|_| hooks.drop_packet(Direction::Rx, 4, qpn)).collect()
}

#[test]
fn rules_as_people_type_them_mean_the_same_as_the_standard_spelling() {
    for (typed, standard) in [
        ("drop", "drop rx"),
        (" DROP  Transmit,Probability=0.01\r\n", "drop tx probability=1%"),
        ("drop opcode=RC_ACK", "drop rx opcode=0x11 mask=0xff"),
        ("drop opcode=ud", "drop rx opcode=0x60 mask=0xe0"),
        ("drop opcode=send_only tx", "drop tx opcode=0x04 mask=0x1f"),
        ("drop mask=0XE0 opcode=36", "drop rx opcode=0x20 mask=0xe0"),
        ("stall for=1.5s device=HFI1_0", "stall for=1500ms device=hfi1_0"),
        ("status recv 0xf qp=0x10", "status 15 recv qp=16"),
        ("status Remote_Error_RNR", "status 10 send"),
        ("fail QP nth=3", "fail qp errno=12 after=2 times=1"),
        ("fail mmap errno=EIO", "fail mmap errno=5"),
        ("Link Down", "link down"),
        ("connect Reject nth=2", "connect reject reason=28 after=1 times=1"),
        ("connect lose probability=5%", "connect lose probability=5%"),
    ] {
        assert_eq!(parse(typed).unwrap().to_string(), standard);
    }
}

#[test]
fn a_bad_rule_is_refused_with_the_word_at_fault() {
    for (rule, culprit) in [
        ("dorp rx", "dorp"),
        ("drop sideways", "sideways"),
        ("drop rx tx", "tx"),
        ("drop probability=101%", "probability=101%"),
        ("drop probability=1", "probability=1"),
        ("drop probability=NaN", "probability=NaN"),
        ("drop interval=0", "interval=0"),
        ("drop times=1 Times=2", "Times=2"),
        ("drop times=99999999999999999999", "times=99999999999999999999"),
        ("drop opcode=256", "opcode=256"),
        ("drop mask=0xe0", "mask=0xe0"),
        ("drop nth=2 times=3", "times=3"),
        ("stall for=5", "for=5"),
        ("stall times=1", "times=1"),
        ("status", "status"),
        ("status 0", "0"),
        ("fail window", "window"),
        ("fail qp qp=3", "qp=3"),
        ("link up", "up"),
    ] {
        match parse(rule) {
            Err(RuleError::Word { word, .. }) => assert_eq!(word, culprit, "in {rule:?}"),
            other => panic!("{rule:?} gave {other:?}"),
        }
    }
    assert_eq!(parse(" \n"), Err(RuleError::Empty));
    assert_eq!(parse(&"drop ".repeat(300)), Err(RuleError::TooLong(1500)));
}

/// `FERRULE_FUZZ_SECONDS` lengthens the run.
#[test]
fn fuzzed_rules_either_round_trip_or_blame_one_of_their_words() {
    const STARTS: &str = "drop drop drop suppress stall status fail link DROP é";
    const OPERANDS: &str = "rx tx send recv down qp mmap 15 0 0x 💥 = \0";
    const KEYS: &str = "opcode mask probability interval times after nth qp device for errno X";
    const VALUES: &str = "0 1 2 0x1F 255 256 -1 +3 1% 0.3333333333 1e-7% 1e400 inf 5ms 0.25s \
                          ud rc_ack eio qib0 18446744073709551615 é = %";
    let seconds = std::env::var("FERRULE_FUZZ_SECONDS").map_or(0, |text| text.parse().unwrap());
    let started = std::time::Instant::now();
    let mut state = 1;
    let mut below = |limit: usize| {
        state = engine::scramble(state);
        state as usize % limit
    };
    let [starts, operands, keys, values] =
        [STARTS, OPERANDS, KEYS, VALUES].map(|list| list.split(' ').collect::<Vec<_>>());
    let (mut cases, mut accepted) = (0u64, 0u64);
    while cases < 20_000 || started.elapsed().as_secs() < seconds {
        let mut text = starts[below(starts.len())].to_owned();
        for _ in 0..below(4) {
            text += &match below(3) {
                0 => format!(" {}", operands[below(operands.len())]),
                _ => format!(",{}={}", keys[below(keys.len())], values[below(values.len())]),
            };
        }
        if below(8) == 0 {
            let mut bytes = text.into_bytes();
            let index = below(bytes.len());
            bytes[index] = below(256) as u8;
            text = String::from_utf8_lossy(&bytes).into_owned();
        }
        match parse(&text) {
            Ok(rule) => {
                assert_eq!(parse(&rule.to_string()), Ok(rule), "from {text:?}");
                drops(&hooks(cases, &[&text]), 1, 2);
                accepted += 1;
            }
            Err(RuleError::Word { word, .. }) => assert!(text.contains(&word), "{text:?}"),
            Err(error) => assert_eq!(error, RuleError::Empty),
        }
        cases += 1;
    }
    assert!(accepted > cases / 10 && accepted < cases / 2, "{accepted} of {cases} were rules");
}

#[test]
fn after_interval_and_times_pick_exact_packets() {
    assert_eq!(drops(&hooks(0, &["drop after=2 interval=3 times=3"]), 1, 30), [5, 8, 11]);
    let once = hooks(0, &["drop nth=4"]);
    assert_eq!(drops(&once, 1, 30), [4]);
    assert!(!once.drops_packets(), "a spent rule gives the fast path back");
}

#[test]
fn a_rule_spares_other_directions_opcodes_qps_and_devices() {
    let faults = Faults::new(0);
    faults.add("drop tx opcode=uc qp=7 device=qib1").unwrap();
    let device = faults.device("qib1");
    assert!(!device.drop_packet(Direction::Rx, 0x24, 7));
    assert!(!device.drop_packet(Direction::Tx, 0x04, 7));
    assert!(!device.drop_packet(Direction::Tx, 0x24, 8));
    assert!(!faults.device("qib0").drop_packet(Direction::Tx, 0x24, 7));
    assert!(device.drop_packet(Direction::Tx, 0x24, 7));
    let hit = Hit { device: "qib1".into(), direction: Direction::Tx, opcode: 0x24, count: 1 };
    assert_eq!(faults.update(|state| state.engine.hits()), [hit]);
}

#[test]
fn a_qp_meets_the_same_faults_for_a_seed_whatever_other_qps_do() {
    let rule = ["drop probability=1%"];
    let alone = drops(&hooks(7, &rule), 1, 100_000);
    assert!((900..1100).contains(&alone.len()), "{} of 100,000 were dropped", alone.len());
    let busy = hooks(7, &rule);
    let (mut first, mut second) = (Vec::new(), Vec::new());
    for packet in 1..=100_000 {
        first.extend(busy.drop_packet(Direction::Rx, 4, 50).then_some(packet));
        second.extend(busy.drop_packet(Direction::Rx, 4, 1).then_some(packet));
    }
    assert_eq!(first, alone);
    assert_ne!(second, alone);
    assert_ne!(drops(&hooks(8, &rule), 1, 100_000), alone);
}

#[test]
fn the_nth_call_of_a_kind_fails_and_says_why() {
    let hooks = hooks(0, &["fail cq nth=2"]);
    let answers = [Call::Cq, Call::Qp, Call::Cq, Call::Cq].map(|call| hooks.refuse(call));
    assert_eq!(answers, [None, None, Some(libc::ENOMEM), None]);
    let reason = Reason::new("a fault rule made this cq call fail");
    assert_eq!(hooks.recent_errors(), [Event::Refusal { errno: libc::ENOMEM, reason }]);
}

#[test]
fn rules_past_the_limit_are_refused_together() {
    let mut engine = Engine::new(0);
    let rules = |count| vec![Rule::from(Action::Suppress); count];
    engine.add(rules(MAX_RULES - 1), None).unwrap();
    assert!(engine.add(rules(2), None).is_err());
    assert_eq!(engine.rules().len(), MAX_RULES - 1);
}
