package neutronfake

// An Op names a kind of request, for faults, latency and call counts.
type Op string

// AnyOp stands for every operation in [Server.Inject] and [Server.CallCount].
const AnyOp Op = ""

// The operations. A bulk create is the same operation as a single one;
// [Call.Items] tells them apart.
const (
	OpCreatePort Op = "CreatePort"
	OpListPorts  Op = "ListPorts"
	OpGetPort    Op = "GetPort"
	OpUpdatePort Op = "UpdatePort"
	OpDeletePort Op = "DeletePort"

	OpCreateNetwork Op = "CreateNetwork"
	OpListNetworks  Op = "ListNetworks"
	OpGetNetwork    Op = "GetNetwork"
	OpUpdateNetwork Op = "UpdateNetwork"
	OpDeleteNetwork Op = "DeleteNetwork"

	OpCreateSubnet Op = "CreateSubnet"
	OpListSubnets  Op = "ListSubnets"
	OpGetSubnet    Op = "GetSubnet"
	OpUpdateSubnet Op = "UpdateSubnet"
	OpDeleteSubnet Op = "DeleteSubnet"

	OpCreateSecurityGroup Op = "CreateSecurityGroup"
	OpListSecurityGroups  Op = "ListSecurityGroups"
	OpGetSecurityGroup    Op = "GetSecurityGroup"
	OpUpdateSecurityGroup Op = "UpdateSecurityGroup"
	OpDeleteSecurityGroup Op = "DeleteSecurityGroup"

	OpCreateSecurityGroupRule Op = "CreateSecurityGroupRule"
	OpListSecurityGroupRules  Op = "ListSecurityGroupRules"
	OpGetSecurityGroupRule    Op = "GetSecurityGroupRule"
	OpDeleteSecurityGroupRule Op = "DeleteSecurityGroupRule"

	OpCreateTrunk    Op = "CreateTrunk"
	OpListTrunks     Op = "ListTrunks"
	OpGetTrunk       Op = "GetTrunk"
	OpUpdateTrunk    Op = "UpdateTrunk"
	OpDeleteTrunk    Op = "DeleteTrunk"
	OpAddSubports    Op = "AddSubports"
	OpRemoveSubports Op = "RemoveSubports"
	OpGetSubports    Op = "GetSubports"

	OpCreateSegment Op = "CreateSegment"
	OpListSegments  Op = "ListSegments"
	OpGetSegment    Op = "GetSegment"
	OpUpdateSegment Op = "UpdateSegment"
	OpDeleteSegment Op = "DeleteSegment"

	OpCreateFloatingIP Op = "CreateFloatingIP"
	OpListFloatingIPs  Op = "ListFloatingIPs"
	OpGetFloatingIP    Op = "GetFloatingIP"
	OpUpdateFloatingIP Op = "UpdateFloatingIP"
	OpDeleteFloatingIP Op = "DeleteFloatingIP"

	OpCreateRouter          Op = "CreateRouter"
	OpListRouters           Op = "ListRouters"
	OpGetRouter             Op = "GetRouter"
	OpUpdateRouter          Op = "UpdateRouter"
	OpDeleteRouter          Op = "DeleteRouter"
	OpAddRouterInterface    Op = "AddRouterInterface"
	OpRemoveRouterInterface Op = "RemoveRouterInterface"

	OpCreatePortForwarding Op = "CreatePortForwarding"
	OpListPortForwardings  Op = "ListPortForwardings"
	OpGetPortForwarding    Op = "GetPortForwarding"
	OpUpdatePortForwarding Op = "UpdatePortForwarding"
	OpDeletePortForwarding Op = "DeletePortForwarding"

	OpCreateSubnetPool Op = "CreateSubnetPool"
	OpListSubnetPools  Op = "ListSubnetPools"
	OpGetSubnetPool    Op = "GetSubnetPool"
	OpUpdateSubnetPool Op = "UpdateSubnetPool"
	OpDeleteSubnetPool Op = "DeleteSubnetPool"

	OpCreateAddressScope Op = "CreateAddressScope"
	OpListAddressScopes  Op = "ListAddressScopes"
	OpGetAddressScope    Op = "GetAddressScope"
	OpUpdateAddressScope Op = "UpdateAddressScope"
	OpDeleteAddressScope Op = "DeleteAddressScope"

	OpCreateAddressGroup Op = "CreateAddressGroup"
	OpListAddressGroups  Op = "ListAddressGroups"
	OpGetAddressGroup    Op = "GetAddressGroup"
	OpUpdateAddressGroup Op = "UpdateAddressGroup"
	OpDeleteAddressGroup Op = "DeleteAddressGroup"

	OpCreateRbacPolicy Op = "CreateRbacPolicy"
	OpListRbacPolicies Op = "ListRbacPolicies"
	OpGetRbacPolicy    Op = "GetRbacPolicy"
	OpUpdateRbacPolicy Op = "UpdateRbacPolicy"
	OpDeleteRbacPolicy Op = "DeleteRbacPolicy"

	OpCreateQosPolicy Op = "CreateQosPolicy"
	OpListQosPolicies Op = "ListQosPolicies"
	OpGetQosPolicy    Op = "GetQosPolicy"
	OpUpdateQosPolicy Op = "UpdateQosPolicy"
	OpDeleteQosPolicy Op = "DeleteQosPolicy"

	OpCreateQosRule    Op = "CreateQosRule"
	OpListQosRules     Op = "ListQosRules"
	OpGetQosRule       Op = "GetQosRule"
	OpUpdateQosRule    Op = "UpdateQosRule"
	OpDeleteQosRule    Op = "DeleteQosRule"
	OpListQosRuleTypes Op = "ListQosRuleTypes"

	OpGetTags              Op = "GetTags"
	OpUpdateTags           Op = "UpdateTags"
	OpListQuotas           Op = "ListQuotas"
	OpGetQuota             Op = "GetQuota"
	OpGetQuotaDetails      Op = "GetQuotaDetails"
	OpUpdateQuota          Op = "UpdateQuota"
	OpDeleteQuota          Op = "DeleteQuota"
	OpListIPAvailabilities Op = "ListIPAvailabilities"
	OpGetIPAvailability    Op = "GetIPAvailability"
	OpListAgents           Op = "ListAgents"
	OpGetAgent             Op = "GetAgent"
	OpListExtensions       Op = "ListExtensions"
	OpGetExtension         Op = "GetExtension"
	OpGetVersions          Op = "GetVersions"
	OpCreateToken          Op = "CreateToken"
	OpGetToken             Op = "GetToken"
	OpDeleteToken          Op = "DeleteToken"

	// OpIdentity is any request for Keystone's projects, users and roles.
	OpIdentity Op = "Identity"

	// OpUnknown is a request for something the fake does not serve.
	OpUnknown Op = "Unknown"
)
